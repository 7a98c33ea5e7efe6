#!/usr/bin/env bash
# test both editions on throwaway clusters: all tests, or the given files from sql/, specs/ and t/
# shellcheck source=tools/lib/suites.sh
source "$(dirname "$0")/lib/suites.sh"

choose_tests test "$@"

need_postgres
if has_tap_tests; then
    need_packages pgbouncer libfaketime
    # Debian's extensions fit only Debian's server.
    [[ $("$PG_CONFIG" --bindir) != /usr/lib/postgresql/* ]] ||
        need_packages "postgresql-$pg_major-"{repack,cron}
fi
run_tests
