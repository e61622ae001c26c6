# Set the variables REGISTRY, IMAGE and REGISTRY_USER, and the secret REGISTRY_PASSWORD, in the repository.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  cli:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, name: linux-amd64}
          - {runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, name: linux-arm64}
          - {runner: macos-15, target: x86_64-apple-darwin, name: darwin-amd64}
          - {runner: macos-15, target: aarch64-apple-darwin, name: darwin-arm64}
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
      NAME: ${{ matrix.name }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --target "$TARGET" && rustup default 1.95
      - name: Build the command, under its own name and as a plugin of kubectl
        run: |
          if [[ $NAME == linux-* ]]; then static=(-C target-feature=+crt-static); fi
          cargo rustc --locked --release --target "$TARGET" --bin csi-cm -- "${static[@]}"
          mkdir archive
          cp "target/$TARGET/release/csi-cm" LICENSE archive
          ln -s csi-cm archive/kubectl-csi_cm
          tar -czf "csi-cm-$NAME.tar.gz" -C archive csi-cm kubectl-csi_cm LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: cli-${{ matrix.name }}
          path: csi-cm-*.tar.gz

  release:
    needs: cli
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      id-token: write # Sigstore certifies this workflow's identity, so there is no key to keep.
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
      - uses: sigstore/cosign-installer@v3
      - uses: actions/download-artifact@v4
        with:
          pattern: cli-*
          path: dist
          merge-multiple: true
      - name: List the crates
        uses: anchore/sbom-action@v0
        with:
          file: Cargo.lock
          format: spdx-json
          output-file: dist/csi-cm.spdx.json
          upload-artifact: false
          upload-release-assets: false
      - name: Push the images, sign them, and attach that list
        run: |
          docker buildx build --platform linux/amd64,linux/arm64,linux/s390x --push --metadata-file image.json \
            --tag "$IMAGE:${GITHUB_REF_NAME#v}" .
          pushed=$IMAGE@$(jq --raw-output '."containerimage.digest"' image.json)
          cosign sign --yes --recursive "$pushed"
          cosign attest --yes --type spdxjson --predicate dist/csi-cm.spdx.json "$pushed"
      - name: Publish the command, the chart and the manifests, with signed checksums
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          sed -i "s|repository: csi-cm$|repository: $IMAGE|; s|tag: dev$|tag: \"$version\"|" install/chart/values.yaml
          helm package install/chart --version "$version" --app-version "$version" --destination dist
          sed "s|csi-cm:dev|$IMAGE:$version|" install/csi-cm.yaml >dist/csi-cm.yaml
          (cd dist && sha256sum csi-cm* >SHA256SUMS && cosign sign-blob --yes --bundle SHA256SUMS.bundle SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/*
