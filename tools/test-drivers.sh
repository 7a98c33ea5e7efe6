#!/usr/bin/env bash
# check and test the recipes for Go and Ruby, on both editions; needs Go 1.25
# shellcheck source=tools/lib/python.sh
source "$(dirname "$0")/lib/python.sh"

compile_go() {
    progress "gofmt, go vet and go build"
    diff /dev/null <(gofmt -d go)
    CGO_ENABLED=0 go -C go vet ./...
    CGO_ENABLED=0 go -C go build -o "$bindir/go-adapter" ./adapter
}

command -v go >/dev/null || die "the Go recipe needs Go 1.25 or later on PATH."
need_packages ruby-activerecord ruby-pg rubocop
build_extension
need_python
check_python examples/drivers

cd examples/drivers || exit
compile_go
progress rubocop
rubocop --cache false --format quiet

start_cluster fsync=off
createdb c
createdb portable
psql -Xq -v ON_ERROR_STOP=1 -d c -c 'CREATE EXTENSION idempotency' -f schema.sql
"$build/run" portable | psql -Xq -v ON_ERROR_STOP=1 -d portable -f - -f schema.sql

for edition in c portable; do
    progress "testing the $edition edition"
    PGDATABASE=$edition "$python" -m pytest -q --tb short
done
