# docs/install.md shows how to run this image.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin braidmq && strip target/release/braidmq
RUN packaging/licences.py >dependency-licences

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 braidmq \
    && useradd --uid 10001 --gid braidmq --home-dir /var/lib/braidmq --shell /usr/sbin/nologin braidmq \
    && install -d -o braidmq -g braidmq -m 0700 /var/lib/braidmq
COPY --from=build /source/target/release/braidmq /usr/local/bin/
COPY --from=build /source/LICENSE /source/dependency-licences /usr/share/doc/braidmq/
COPY packaging/docker/braidmq.toml /etc/braidmq/
ENV BRAIDMQ_CONFIG=/etc/braidmq/braidmq.toml

# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
# The data folder lies within the volume, since a restore or a repair writes beside it.
WORKDIR /var/lib/braidmq
VOLUME /var/lib/braidmq
EXPOSE 1883 5672 8081 15672
ENTRYPOINT ["braidmq"]
CMD ["serve"]
