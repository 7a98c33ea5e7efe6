# The official PostgreSQL image, with the extension ready for CREATE EXTENSION.
# PG_TAG may be any of that image's tags that are built on Debian, such as 17-bookworm.
ARG PG_MAJOR=18
ARG PG_TAG=${PG_MAJOR}

FROM postgres:${PG_TAG} AS build
# From here on, PG_MAJOR is the image's own variable.
RUN apt-get update && \
    apt-get install -y --no-install-recommends \
        gcc libc6-dev libssl-dev make "postgresql-server-dev-$PG_MAJOR"
WORKDIR /build
COPY . .
RUN make install DESTDIR=/staged PG_CONFIG="/usr/lib/postgresql/$PG_MAJOR/bin/pg_config"

FROM postgres:${PG_TAG}
COPY --from=build /staged/ /
