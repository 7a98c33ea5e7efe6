#!/usr/bin/env bash
# test the portable edition in PGlite
# shellcheck source=tools/lib/node.sh
source "$(dirname "$0")/lib/node.sh"

make_sandbox
install_node_package .
eslint --config tools/typescript/eslint.config.js --max-warnings 0 t/pglite t/migrations
node --test t/pglite/portable.test.js
