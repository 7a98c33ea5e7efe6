#!/usr/bin/env bash
# lint the Python package, and test its wheel on both editions; arguments go to pytest
# shellcheck source=tools/lib/node.sh
source "$(dirname "$0")/lib/node.sh"
# shellcheck source=tools/lib/python.sh
source "$(dirname "$0")/lib/python.sh"

# run_tests MARKER [ARGUMENT...]: sets $has_tested unless the arguments leave no such test.
run_tests() {
    local status=0
    "$python" -m pytest -q --tb short -m "$@" || status=$?
    ((status == 5)) || has_tested=yes
    ((status == 0 || status == 5))
}

need_packages pgbouncer
build_extension
install_python_package
# The second brings the Node.js package and Express, for the retries that cross languages.
install_node_package clients/suite examples/http
cd clients/python || exit
if (($# == 0)); then
    check_python clients/python
    progress mypy
    env -u PYTHONPATH "$python" -m mypy --no-error-summary
fi

start_cluster fsync=off max_connections=200
# The tests change to this role when they need one that has no right to the keys.
createuser --createdb --role pg_read_all_stats app
createdb --owner app app
export PGUSER=app PGDATABASE=app

progress "testing on a server that has the C edition"
IDEM_EDITION=c run_tests '' "$@"

find "$sandbox/pg" -name idempotency.control -delete
export IDEM_EDITION=portable
progress "testing what depends on the edition, on a server that lacks the C edition"
run_tests edition "$@"

need_python oldest
progress "testing the oldest versions of Python and the libraries, with psycopg2 under Django"
IDEM_OLDEST=1 DJANGO_DRIVER=psycopg2 run_tests oldest "$@"

[[ -n ${has_tested-} ]] || die "the arguments select no test."
# tests/conftest.py makes a skip a failure.
progress "skipped: nothing"
