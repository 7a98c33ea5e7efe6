#!/usr/bin/env bash
# print the SQL script of the portable edition; --tle, --from-c and --to-c print its variants
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=tools/lib/packages.sh
source "$root/tools/lib/packages.sh"
cd "$root/portable"

version=$(sed -n "s/^default_version = '\(.*\)'/\1/p" "$root/idempotency.control")

# functions_in SCHEMA: the names of the functions that the edition creates there, with commas between.
functions_in() {
    sed -n "s/^CREATE OR REPLACE FUNCTION $1\.\([a-z_]*\)(.*/\1/p" {install,protocol,purge}/*.sql citus/distribute.sql | paste -sd,
}
api_functions=$(functions_in @schema@)
inner_functions=$(functions_in idempotency)

# Prints a file with its includes. "-- @steps FILE" includes a file as it is. "-- @definitions FILE"
# includes SQL commands, in which @schema@ stands for the schema of the functions.
expand() {
    local line
    while IFS= read -r line; do
        case $line in
            '-- @steps '*) expand "${line##* }" ;;
            '-- @definitions '*)
                echo "EXECUTE replace(\$definitions\$"
                expand "${line##* }"
                printf '%s\n\n' "\$definitions\$, '@schema@', quote_ident(api_schema));"
                ;;
            *)
                line=${line//@api_functions@/$api_functions}
                line=${line//@inner_functions@/$inner_functions}
                printf '%s\n' "${line//@version@/$version}"
                ;;
        esac
    done <"$1"
}

case $* in
    '') expand install.sql ;;
    --tle) expand tle.sql ;;
    --from-c) expand move/from_c.sql ;;
    --to-c) expand move/to_c.sql ;;
    *) die "unknown option: $*. The options are --tle, --from-c and --to-c." ;;
esac
