#!/usr/bin/env bash
# test the upgrade from release 0.1.0, and pg_upgrade from PostgreSQL 16 to 18 or between two given
# shellcheck source=tools/lib/suites.sh
source "$(dirname "$0")/lib/suites.sh"
# shellcheck source=tools/lib/conda.sh
source "$root/tools/lib/conda.sh"

readonly OLD_RELEASE=0.1.0 OLD_COMMIT=3c0ce3467d07f2f1b6a60376d544cb759b32cb32

# stage_release NAME SOURCE_FOLDER: the files that a package of it would install.
stage_release() {
    quietly make -C "$2" -j "$(getconf _NPROCESSORS_ONLN)" install DESTDIR="$IDEM_RELEASES/$1" \
        CC="$(compiler_for_postgres)"
}

stage_releases() {
    export IDEM_RELEASES=$sandbox/releases IDEM_DESTDIR=$sandbox/pg
    progress "building release $OLD_RELEASE"
    mkdir "$sandbox/old"
    git -C "$root" archive "$OLD_COMMIT" | tar -C "$sandbox/old" -xf -
    stage_release old "$sandbox/old"
    stage_release new "$build"
    # The test starts from an installation that has none of today's files.
    find "$sandbox/pg" -type f -name 'idempotency*' -delete
}

# The old installation goes beside the new one, which stays the current one.
install_old_major() {
    local PG_CONFIG bindir PATH=$PATH
    need_conda_postgres "$old_major"
    install_extension
    export IDEM_OLD_BINDIR=$bindir
}

# run_tests calls this.
prepare_installation() {
    "$preparation"
}

# Each test runs in a subshell, and so has a sandbox of its own.
test_old_release() (
    if [[ ! -e $root/.git ]]; then
        progress "skipping the upgrade from $OLD_RELEASE: it is built from git's history, and this is no clone"
        return
    fi
    need_packages git
    if [[ $(git -C "$root" rev-parse --is-shallow-repository) == true ]] &&
        ! git -C "$root" cat-file -e "$OLD_COMMIT" 2>/dev/null; then
        progress "skipping the upgrade from $OLD_RELEASE: this shallow clone lacks it. Run: git fetch --unshallow"
        return
    fi
    preparation=stage_releases
    add_test t/upgrade/063_old_release.pl
    run_tests
)

test_pg_upgrade() (
    preparation=install_old_major
    add_test t/c/037_upgrade.pl
    need_conda_postgres "$new_major"
    run_tests
)

if [[ $* == release ]]; then
    test_old_release
    exit
fi

(($# == 0 || $# == 2)) || die "usage: ./run upgrade [release | OLD_MAJOR NEW_MAJOR]"
old_major=${1-16} new_major=${2-18}
[[ $old_major =~ ^[0-9]+$ && $new_major =~ ^[0-9]+$ && $old_major -lt $new_major ]] ||
    die "expected two major versions, the older first, but got: $*"

(($# > 0)) || test_old_release
test_pg_upgrade
