FROM rust:1.95-bookworm AS build
COPY . /source
RUN cargo install --locked --path /source/crates/unwedge --bin unwedge --root /usr/local

# The agent starts its node program through a shell.
FROM debian:bookworm-slim
COPY --from=build /usr/local/bin/unwedge /usr/local/bin/
USER 65532
ENTRYPOINT ["unwedge"]
