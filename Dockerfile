FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock build.rs ./
COPY proto proto
COPY src src
# Cargo wants to see every target that the manifest names.
COPY e2e e2e
RUN cargo rustc --locked --release --bin csi-cm -- -C target-feature=+crt-static && cp target/release/csi-cm /csi-cm

FROM scratch
COPY --from=build /csi-cm /usr/local/bin/csi-cm
ENV PATH=/usr/local/bin
ENTRYPOINT ["/usr/local/bin/csi-cm"]
