# docker build -t udepot .
# docker run -v udepot:/data -p 127.0.0.1:7411:7411 udepot --native 0.0.0.0:7411 --insecure
#
# The server listens on the container's own loopback unless it is told otherwise, as above. Other
# containers on its network can then reach it: unless you trust them, give --tls-cert and --tokens
# in place of --insecure. Once the volume holds a store, add --no-create.
# Memory and workers follow --memory and --cpus of `docker run`.
# Docker's default seccomp profile refuses io_uring, and the server then uses Linux AIO.

FROM rust:1-slim-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p udepot-server -p udepot-cli

FROM debian:trixie-slim
RUN useradd --system --uid 10001 udepot && install -d -o udepot -m 700 /data
COPY --from=build /source/target/release/udepot-server /source/target/release/udepot-memcached \
    /source/target/release/udepot /usr/local/bin/
USER 10001
WORKDIR /data
VOLUME /data
ENTRYPOINT ["udepot-server"]
