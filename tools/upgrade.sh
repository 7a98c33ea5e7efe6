#!/usr/bin/env bash
# test pg_upgrade between two PostgreSQL majors from conda-forge: 16 and 18, or the two given
# shellcheck source=tools/lib/suites.sh
source "$(dirname "$0")/lib/suites.sh"
# shellcheck source=tools/lib/conda.sh
source "$root/tools/lib/conda.sh"

(($# == 0 || $# == 2)) || die "usage: ./run upgrade [OLD_MAJOR NEW_MAJOR]"
old_major=${1-16} new_major=${2-18}
[[ $old_major =~ ^[0-9]+$ && $new_major =~ ^[0-9]+$ && $old_major -lt $new_major ]] ||
    die "expected two major versions, the older first, but got: $*"

# run_tests calls this. The old installation goes beside the new one, which stays the current one.
prepare_installation() {
    local PG_CONFIG bindir PATH=$PATH
    need_conda_postgres "$old_major"
    install_extension
    export IDEM_OLD_BINDIR=$bindir
}

add_test t/037_upgrade.pl
need_conda_postgres "$new_major"
run_tests
