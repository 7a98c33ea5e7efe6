#!/usr/bin/env bash
# build a Debian package for the installed PostgreSQL, into the current folder
# shellcheck source=tools/lib/sandbox.sh
source "$(dirname "$0")/lib/sandbox.sh"

(($# == 0)) || die "deb takes no arguments. Set PG_CONFIG to choose a PostgreSQL."
is_debian || die "a Debian package can only be built on Debian or Ubuntu."
need_postgres
[[ $("$PG_CONFIG" --bindir) == "/usr/lib/postgresql/$pg_major/bin" ]] ||
    die "$PG_CONFIG is not from a Debian package of PostgreSQL. Use \"make install\" for that server."
need_packages build-essential debhelper postgresql-server-dev-all

destination=$PWD
make_sandbox
progress "building the package for PostgreSQL $pg_major"
export PG_SUPPORTED_VERSIONS=$pg_major
quietly pg_buildext updatecontrol
quietly dpkg-buildpackage --build=binary --no-sign

for package in "$sandbox/postgresql-$pg_major-idempotency_"*.deb; do
    cp "$package" "$destination"
    echo "$destination/$(basename "$package")"
done
