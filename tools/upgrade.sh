#!/usr/bin/env bash
# test the upgrades from every release, and pg_upgrade from PostgreSQL 16 to 18 or between two given
# shellcheck source=tools/lib/suites.sh
source "$(dirname "$0")/lib/suites.sh"
# shellcheck source=tools/lib/conda.sh
source "$root/tools/lib/conda.sh"
# shellcheck source=tools/lib/releases.sh
source "$root/tools/lib/releases.sh"

# test_packages EDITION
test_packages() {
    start_cluster fsync=off
    IDEM_EDITION=$1 prove t/upgrade/065_rolling_packages.pl || fail_keeping_output "the packages failed (--$1)"
    remove_cluster
}

# Each test runs in a subshell, and so has a sandbox of its own.
test_old_releases() (
    local release
    need_history || return 0
    need_postgres
    need_tap_modules
    make_sandbox
    install_postgres
    export TESTDIR=$build IDEM_RELEASES=$sandbox/releases IDEM_DESTDIR=$sandbox/pg IDEM_OLD_RELEASE
    stage_releases
    stage_packages

    for release in "${RELEASES[@]}"; do
        IDEM_OLD_RELEASE=${release%=*}
        progress "upgrading from release $IDEM_OLD_RELEASE"
        remove_extension
        run_suites c t/upgrade/063_old_release.pl
        # The first release had no portable edition.
        [[ $IDEM_OLD_RELEASE != 0.1.0 ]] || continue
        [[ $release != "${RELEASES[-1]}" ]] || test_packages c
        remove_extension
        run_suites portable t/upgrade/064_portable_release.pl
    done
    run_suites portable t/upgrade/066_citus_release.pl
    test_packages portable
    report_skips
)

# run_tests calls this. The old installation goes beside the new one, which stays the current one.
prepare_installation() {
    local PG_CONFIG bindir PATH=$PATH
    need_conda_postgres "$old_major"
    install_extension
    export IDEM_OLD_BINDIR=$bindir
}

test_pg_upgrade() (
    add_test t/c/037_upgrade.pl
    need_conda_postgres "$new_major"
    run_tests
)

if [[ $* == release ]]; then
    test_old_releases
    exit
fi

(($# == 0 || $# == 2)) || die "usage: ./run upgrade [release | OLD_MAJOR NEW_MAJOR]"
old_major=${1-16} new_major=${2-18}
[[ $old_major =~ ^[0-9]+$ && $new_major =~ ^[0-9]+$ && $old_major -lt $new_major ]] ||
    die "expected two major versions, the older first, but got: $*"

(($# > 0)) || test_old_releases
test_pg_upgrade
