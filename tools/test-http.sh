#!/usr/bin/env bash
# lint and test the HTTP example: all its tests, or the given files from examples/http/test
# shellcheck source=tools/lib/node.sh
source "$(dirname "$0")/lib/node.sh"

for file; do
    [[ -f $root/$file ]] || die "no such test: $file"
done

need_packages curl redis-server
build_extension
install_node_package examples/http
if (($# == 0)); then
    check_typescript examples/http
    set -- examples/http/test/*.test.ts
fi

start_cluster fsync=off
# The tests copy this database.
createdb shop
psql -Xq -v ON_ERROR_STOP=1 -d shop -f examples/http/schema.sql
cd examples/http || exit
node --import tsx --test --test-concurrency 3 --test-reporter spec "${@/#/$build/}"
