#!/usr/bin/env bash
# print the SQL script of the portable edition; --tle, --from-c and --to-c print its variants
# shellcheck source=tools/lib/expand.sh
source "$(dirname "$0")/lib/expand.sh"

case $* in
    '') expand install.sql ;;
    --tle) expand tle.sql ;;
    --from-c) expand move/from_c.sql ;;
    --to-c) expand move/to_c.sql ;;
    *) die "unknown option: $*. The options are --tle, --from-c and --to-c." ;;
esac
