# shellcheck shell=bash
# Choosing tests, and running them in a sandbox.

# shellcheck source=tools/lib/editions.sh
source "$(dirname "${BASH_SOURCE[0]}")/editions.sh"
# shellcheck source=tools/lib/skips.sh
source "$root/tools/lib/skips.sh"

# What a server logs when code leaks a resource, releases another's lock or damages memory.
readonly LOGGED_DEFECTS=(
    "WARNING: .*(leak|not closed|don't own a lock|still active|seem to remain|non-empty SPI stack)"
    'WARNING: .*(problem in alloc set|write past chunk end)'
    'TRAP: [Ff]ailed|was terminated by signal (4|6|7|8|11):'
    'ERROR: AddressSanitizer|: runtime error: '
)

tests=() editions=(c portable) rounds=1

readonly TEST_FILES=('sql/*.sql' 'sql/c/*.sql' 'specs/*.spec' 'specs/c/*.spec' 't/'{both,c,portable,citus}'/*.pl')

# add_test PATH
add_test() {
    local file=$1
    [[ $file != t/upgrade/* ]] || die "./run upgrade release runs $file"
    [[ -f $root/$file ]] || die "no such test: $1"
    [[ $file =~ ^(sql/(c/)?[^/]+\.sql|specs/(c/)?[^/]+\.spec|t/(both|c|portable|citus)/[^/]+\.pl)$ ]] ||
        die "not a test: $1"
    if [[ $file == sql/c/oldextversions.sql ]] && ! has_history; then
        progress "skipped: $file (the earlier releases come from git's history)"
    else
        tests+=("$file")
    fi
}

# is_left_out TEST RUN...: whether t/long.txt leaves the test out of one of these runs.
is_left_out() {
    local pattern runs run
    while read -r pattern runs; do
        # shellcheck disable=SC2053 # it is a pattern
        [[ $1 == $pattern ]] || continue
        for run in "${@:2}"; do
            [[ " $runs " != *" $run "* ]] || return 0
        done
    done <"$root/t/long.txt"
    return 1
}

has_tap_tests() {
    [[ " ${tests[*]}" == *' t/'* ]]
}

# choose_tests COMMAND [ARGUMENT...]: docs/testing.md lists the arguments.
choose_tests() {
    local runs=("$1") defaults=("${TEST_FILES[@]}") pattern file
    shift
    while (($# > 0)); do
        case $1 in
            --c | --portable) editions=("${1#--}") ;;
            --quick) runs+=(quick) ;;
            --long) export IDEM_TEST_LONG=1 ;;
            --repeat | --seed)
                [[ ${2-} =~ ^[1-9][0-9]{0,8}$ ]] || die "$1 takes a number from 1 to 999999999"
                if [[ $1 == --repeat ]]; then rounds=$2; else export IDEM_TEST_SEED=$2; fi
                shift
                ;;
            -*) die "unknown option: $1. The options are --c, --portable, --quick, --repeat N, --long and --seed N." ;;
            *) add_test "$1" && defaults=() ;;
        esac
        shift
    done
    for pattern in "${defaults[@]}"; do
        for file in $(cd "$root" && compgen -G "$pattern" | sort); do
            is_left_out "$file" "${runs[@]}" || add_test "$file"
        done
    done
}

# Sets $tap_modules. A server that was built without them, as conda-forge's are, borrows Debian's.
need_tap_modules() {
    local pgxs
    need_packages libipc-run-perl
    pgxs=$("$PG_CONFIG" --pgxs)
    if [[ ! -d ${pgxs%/*}/../test/perl ]] && is_debian; then
        pgxs=$(unset PG_CONFIG && need_postgres && "$PG_CONFIG" --pgxs)
    fi
    tap_modules=${pgxs%/*}/../test/perl
    [[ -d $tap_modules ]] || die "the tests in t/ need a PostgreSQL built with --enable-tap-tests"
}

fail_keeping_output() {
    local kept
    kept=test-output/$(basename "$sandbox")
    mkdir -p "$root/$kept"
    cp -R results regression.diffs output_iso tmp_check/log "$sandbox/server.log" "$root/$kept" \
        2>/dev/null || true
    cat regression.diffs output_iso/regression.diffs 2>/dev/null | head -n 300 || true
    die "$1; the output and the logs are in $kept"
}

# True if any log shows a defect, which it prints.
logs_show_defects() {
    local found
    found=$(grep -rasE -m 5 -f <(printf '%s\n' "${LOGGED_DEFECTS[@]}") \
        "$sandbox/server.log" tmp_check/log | cut -c 1-300) || true
    [[ -n $found ]] && echo "$found" >&2
}

# run_suites EDITION TEST...: on the installation in $bindir.
run_suites() {
    local -x IDEM_EDITION=$1
    local file round status regress=() isolation=() tap=() options=()
    # The TAP tests spend about half of their time waiting.
    local jobs=$((2 * $(getconf _NPROCESSORS_ONLN)))

    for file in "${@:2}"; do
        case $file in
            sql/*) file=${file#sql/} && regress+=("${file%.sql}") ;;
            specs/*) file=${file#specs/} && isolation+=("${file%.spec}") ;;
            t/*) tap+=("$file") ;;
        esac
    done
    ((${#regress[@]} + ${#isolation[@]} == 0)) || start_cluster fsync=off max_prepared_transactions=10

    for ((round = 1; round <= rounds; round++)); do
        ((rounds == 1)) || progress "round $round of $rounds"
        if [[ $IDEM_EDITION == portable ]] && ((${#isolation[@]} > 0)); then
            create_portable_database portable_isolation
            options=(ISOLATION_OPTS='--use-existing --dbname=portable_isolation')
        fi
        status=0
        unprivileged make -s installcheck bindir="$bindir" "${options[@]}" \
            REGRESS="${regress[*]}" ISOLATION="${isolation[*]}" \
            TAP_TESTS="${tap[*]:+1}" PROVE_TESTS="${tap[*]}" enable_tap_tests=yes PROVE=prove \
            PROVE_FLAGS="-I $tap_modules --timer --jobs $jobs ${PROVE_FLAGS-}" ||
            status=$?
        note_skips
        ! logs_show_defects || fail_keeping_output "a server logged a defect (--$IDEM_EDITION)"
        ((status == 0)) || fail_keeping_output "tests failed (--$IDEM_EDITION)"
    done
    ((${#regress[@]} + ${#isolation[@]} == 0)) || remove_cluster
}

# run_tests [MAKE_ARGUMENT...]: runs what choose_tests chose, on the PostgreSQL of PG_CONFIG.
# A command may define prepare_installation, which runs before any server starts.
run_tests() {
    local tap_modules='' c_tests=() portable_tests=()

    [[ " ${editions[*]} " != *' c '* ]] || mapfile -t c_tests < <(tests_for c "${tests[@]}")
    [[ " ${editions[*]} " != *' portable '* ]] ||
        mapfile -t portable_tests < <(tests_for portable "${tests[@]}")
    ((${#c_tests[@]} + ${#portable_tests[@]} > 0)) ||
        die "none of these tests is for the edition: ${editions[*]}"

    need_postgres
    ! has_tap_tests || need_tap_modules
    make_sandbox
    if ((${#c_tests[@]} > 0)); then install_extension "$@"; else install_postgres; fi
    # The modules of 15 take their folder from this, which the makefiles of later majors leave unset.
    export TESTDIR=$build
    [[ $(type -t prepare_installation) != function ]] || prepare_installation

    if ((${#c_tests[@]} > 0)); then
        progress "testing the C edition"
        run_suites c "${c_tests[@]}"
    fi
    if ((${#portable_tests[@]} > 0)); then
        progress "testing the portable edition, on a server without the library"
        remove_extension
        cp expected/portable/*.out expected
        run_suites portable "${portable_tests[@]}"
    fi
    report_skips
}
