#!/usr/bin/env bash
# open psql on a throwaway cluster that has the extension; arguments go to psql
# shellcheck source=tools/lib/sandbox.sh
source "$(dirname "$0")/lib/sandbox.sh"

caller_directory=$PWD
build_extension
start_cluster
psql -Xq -c 'CREATE EXTENSION idempotency'
progress "for a second connection: psql -h $PGHOST -U postgres"

cd "$caller_directory" || exit
# Ctrl-C belongs to psql.
trap : INT
psql "$@"
