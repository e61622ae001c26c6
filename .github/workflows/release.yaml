# Set the variables REGISTRY, IMAGE and REGISTRY_USER, and the secret REGISTRY_PASSWORD, in the repository.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
jobs:
  release:
    runs-on: ubuntu-24.04
    env:
      IMAGE: ${{ vars.REGISTRY }}/${{ vars.IMAGE }}
    steps:
      - uses: actions/checkout@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ vars.REGISTRY_USER }}
          password: ${{ secrets.REGISTRY_PASSWORD }}
      - name: Build each image, and see that it starts and has the tag's version
        run: |
          for arch in amd64 arm64 s390x; do
            docker buildx build --platform "linux/$arch" --load --tag "csi-cm:$arch" .
            test "$(docker run --rm --platform "linux/$arch" "csi-cm:$arch" --version)" = "csi-cm ${GITHUB_REF_NAME#v}"
          done
      - name: Push them
        run: docker buildx build --platform linux/amd64,linux/arm64,linux/s390x --push --tag "$IMAGE:${GITHUB_REF_NAME#v}" .
      - name: Publish the chart and the manifests, which name that image
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          sed -i "s|repository: csi-cm$|repository: $IMAGE|; s|tag: dev$|tag: \"$version\"|" install/chart/values.yaml
          helm package install/chart --version "$version" --app-version "$version"
          sed "s|csi-cm:dev|$IMAGE:$version|" install/csi-cm.yaml >csi-cm.yaml
          gh release create "$GITHUB_REF_NAME" --generate-notes "csi-cm-$version.tgz" csi-cm.yaml
