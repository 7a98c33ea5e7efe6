#!/usr/bin/env bash
# lint and test the Node.js package and the HTTP example: all their tests, or the given files
# shellcheck source=tools/lib/node.sh
source "$(dirname "$0")/lib/node.sh"

for file; do
    [[ -f $root/$file ]] || die "no such test: $file"
done

need_packages curl g++ git libpq-dev pgbouncer python3 redis-server
build_extension
install_node_package clients/node clients/node/test/apps clients/oldest-nest clients/suite examples/http
# pg-native, from the headers that come with Node.js, and with the system's libpq.
CPATH=/usr/include/postgresql quietly npm rebuild libpq --nodedir="$(node --print 'path.resolve(process.execPath, "../..")')" &
building=$!
# Generating needs no engine, and with these settings Prisma neither fetches one nor reports its use.
(cd clients/node/test && CHECKPOINT_DISABLE=1 PRISMA_SCHEMA_ENGINE_BINARY=/bin/false quietly prisma generate)
if (($# == 0)); then
    check_typescript clients/node &
    checking=$!
    check_typescript clients/suite
    check_typescript examples/http
    tsc --project clients/node/test/apps
    wait "$checking"
    set -- clients/node/test/{middleware/,apps/,}*.test.ts examples/http/test/*.test.ts
fi
wait "$building"

quietly npm pack --workspace idempotency-pg --pack-destination "$sandbox"
TARBALL=$(echo "$sandbox"/idempotency-pg-*.tgz)
export TARBALL

start_cluster fsync=off max_connections=300
# The example's tests copy this database.
createdb shop
psql -Xq -v ON_ERROR_STOP=1 -d shop -f examples/http/schema.sql
# Debian puts PgBouncer in a folder that only root has on its PATH.
PATH=$PATH:/usr/sbin
progress "testing"
node --import tsx --test --test-concurrency 3 --test-reporter ./tools/typescript/reporter.js "$@"
