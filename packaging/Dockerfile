# The official Redis image, with the module and the tool. Build it in an unpacked archive:
#
#     docker build --tag cacheguard .
#
# With the archive for musl, add --build-arg BASE=redis:8-alpine.
ARG BASE=redis:8
FROM ${BASE}

COPY libcacheguard.so /usr/lib/redis/modules/
COPY cacheguard /usr/local/bin/

# A command of your own replaces this one, so it or its redis.conf must load the module.
CMD ["redis-server", "--loadmodule", "/usr/lib/redis/modules/libcacheguard.so"]
