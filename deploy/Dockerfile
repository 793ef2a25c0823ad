# From the top of the checkout:
#   docker build -f deploy/Dockerfile -t muster .
# Ranks run in the agent's container, so for agents give your training image as BASE. It must be
# built on Debian 12, Ubuntu 24.04 or later.
ARG BASE=debian:12-slim

FROM ${BASE} AS build
USER root
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        gcc libc6-dev meson ninja-build pkg-config protobuf-c-compiler \
        libevent-dev libglib2.0-dev libhwloc-dev libjansson-dev libjemalloc-dev libprotobuf-c-dev \
        libarchive-dev libcurl4-openssl-dev libsqlite3-dev libssl-dev libxxhash-dev zlib1g-dev
COPY . /src
RUN meson setup /build /src --buildtype=release --libdir=lib \
        -Dtests=disabled -Dgloo=disabled -Dnccl=disabled \
    && meson install -C /build --strip --destdir /staged

FROM ${BASE}
USER root
# python3 is for the Helm chart's scaler.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        libevent-core-2.1-7 libevent-extra-2.1-7 libgcc-s1 libglib2.0-0 libjansson4 \
        libarchive13 libcurl4 libhwloc15 libprotobuf-c1 libsqlite3-0 libssl3 libxxhash0 zlib1g \
        python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 29300 --user-group --create-home --home-dir /var/lib/muster muster
COPY --from=build /staged/usr/local/bin/ /usr/local/bin/
COPY --from=build /staged/usr/local/lib/ /usr/local/lib/
# On the path of whichever Python the base has.
COPY client/python/muster /opt/muster/python/muster
ENV PYTHONPATH=/opt/muster/python${PYTHONPATH:+:$PYTHONPATH}
RUN ldconfig && muster --version
USER 29300
WORKDIR /var/lib/muster
ENTRYPOINT ["muster"]
CMD ["--help"]
