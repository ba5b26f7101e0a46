# From the repository's root: docker build --file infra/Dockerfile --tag talos-reconciler .
# infra/package makes the same image without a container engine.

# Alpine's Rust links musl statically. Static glibc can crash when it looks a name up.
FROM rust:1.95-alpine AS build
RUN apk add --no-cache musl-dev
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package talos-reconciler

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/talos-reconciler /
USER 65532:65532
ENTRYPOINT ["/talos-reconciler"]
CMD ["serve"]
