FROM rust:1.95-bookworm AS build
COPY . /source
# Static, as in the release archive: the agent then holds no shared library in memory.
RUN RUSTFLAGS=-Ctarget-feature=+crt-static cargo install --locked --path /source/crates/unwedge --bin unwedge \
    --profile archive --target "$(rustc --print host-tuple)" --root /usr/local

# The agent starts its node program through a shell.
FROM debian:bookworm-slim
COPY --from=build /usr/local/bin/unwedge /usr/local/bin/
USER 65532
ENTRYPOINT ["unwedge"]
