# shellcheck shell=bash
# Running one set of tests on two editions.

# shellcheck source=tools/lib/sandbox.sh
source "$(dirname "${BASH_SOURCE[0]}")/sandbox.sh"

# tests_for EDITION TEST...: prints those whose folder gives them to the edition. The tests of Citus
# move between the editions, so they run with the C edition's, while the server has the library.
tests_for() {
    local file edition
    for file in "${@:2}"; do
        case $file in
            */c/* | t/citus/*) edition=c ;;
            t/portable/*) edition=portable ;;
            *) edition=$1 ;;
        esac
        [[ $edition != "$1" ]] || echo "$file"
    done
}

# Leaves the sandbox's installation as that of a hosted service, which has never seen the library.
remove_extension() {
    find "$sandbox/pg" \( -name 'idempotency.*' -o -name 'idempotency--*' -o -name 'idempotency_planner.*' \) -delete
    [[ ! -e $sandbox/pg$("$PG_CONFIG" --sharedir)/extension/idempotency.control ]] ||
        die "the extension is still installed"
}

# create_portable_database NAME: for the isolation tester, which can only load an extension.
# Its sessions connect before a spec's setup could turn the purge off.
create_portable_database() {
    quietly psql -X -v ON_ERROR_STOP=1 -c "DROP DATABASE IF EXISTS $1" -c "CREATE DATABASE $1" \
        -c "ALTER DATABASE $1 SET idempotency.purge = off"
    quietly psql -X -v ON_ERROR_STOP=1 -v edition=portable -d "$1" -f sql/lib/install.sql
}
