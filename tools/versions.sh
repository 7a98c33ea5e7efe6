#!/usr/bin/env bash
# build for PostgreSQL 16, 17 and 18 with warnings as errors, and test each; needs micromamba
# shellcheck source=tools/lib/suites.sh
source "$(dirname "$0")/lib/suites.sh"
# shellcheck source=tools/lib/conda.sh
source "$root/tools/lib/conda.sh"

majors=()
while [[ ${1-} =~ ^[0-9]+$ ]]; do
    majors+=("$1")
    shift
done
((${#majors[@]} > 0)) || majors=(16 17 18)
choose_tests versions "$@"
need_packages libfaketime

for major in "${majors[@]}"; do
    # A subshell, so that each major has a sandbox of its own.
    (
        need_conda_postgres "$major"
        run_tests COPT=-Werror
    )
done
progress "passed on PostgreSQL ${majors[*]}"
