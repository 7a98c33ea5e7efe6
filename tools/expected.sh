#!/usr/bin/env bash
# write expected/portable anew from the portable edition's output, for all tests or the given files
# shellcheck source=tools/lib/suites.sh
source "$(dirname "$0")/lib/suites.sh"

(($# > 0)) || { cd "$root" && set -- sql/*.sql specs/*.spec; }
choose_tests test "$@"
need_postgres
make_sandbox
install_postgres
start_cluster fsync=off max_prepared_transactions=10
export IDEM_EDITION=portable

# accept TEST: runs it, and keeps its output if that is not the C edition's.
accept() {
    local name result options
    name=$(basename "${1%.*}")
    case $1 in
        */c/* | t/*) die "$1 has no expected file for the portable edition" ;;
        sql/*) result=results/$name.out options=(REGRESS="$name" ISOLATION=) ;;
        specs/*)
            create_portable_database portable_isolation
            result=output_iso/results/$name.out
            options=(REGRESS= ISOLATION="$name" ISOLATION_OPTS='--use-existing --dbname=portable_isolation')
            ;;
    esac
    [[ -f expected/$name.out ]] || die "write the C edition's expected/$name.out first"
    if unprivileged make -s installcheck bindir="$bindir" TAP_TESTS= "${options[@]}" &>"$sandbox/make.log"; then
        rm -f "$root/expected/portable/$name.out"
    else
        [[ -s $result ]] || die "$1 did not run: $(cat "$sandbox/make.log")"
        cp "$result" "$root/expected/portable"
    fi
}

for file in "${tests[@]}"; do
    accept "$file"
done
progress "now read what changed: git diff expected/portable"
