FROM --platform=$BUILDPLATFORM docker.io/library/rust:1.95-bookworm AS build
ARG TARGETARCH
WORKDIR /source
COPY Cargo.toml Cargo.lock build.rs ./
COPY proto proto
COPY src src
# Cargo wants to see every target that the manifest names.
COPY e2e e2e
# It cross-compiles, since the compiler takes hours under emulation.
RUN cpu=$(echo "${TARGETARCH:-$(uname -m)}" | sed 's/amd64/x86_64/; s/arm64/aarch64/') && target=$cpu-unknown-linux-gnu && \
    if [ "$cpu" != "$(uname -m)" ]; then \
      apt-get update && apt-get install --yes "crossbuild-essential-$TARGETARCH" && rustup target add "$target"; \
    fi && \
    TARGET_CC=$cpu-linux-gnu-gcc cargo rustc --locked --release --target "$target" --bin csi-cm -- \
      -C target-feature=+crt-static -C "linker=$cpu-linux-gnu-gcc" && \
    cp "target/$target/release/csi-cm" /csi-cm

FROM scratch
COPY --from=build /csi-cm /usr/local/bin/csi-cm
ENV PATH=/usr/local/bin
ENTRYPOINT ["/usr/local/bin/csi-cm"]
