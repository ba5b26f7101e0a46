# From the repository's root: docker build --file infra/Dockerfile --tag talos-reconciler .
# infra/package makes the same image without a container engine.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
# Naming the target keeps the flag away from build scripts and macros, which cannot be static.
RUN target="$(rustc --print host-tuple)" \
    && RUSTFLAGS='-C target-feature=+crt-static' \
       cargo build --release --locked --target "$target" --package talos-reconciler \
    && cp "target/$target/release/talos-reconciler" /talos-reconciler

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /talos-reconciler /
USER 65532:65532
ENTRYPOINT ["/talos-reconciler"]
CMD ["serve"]
