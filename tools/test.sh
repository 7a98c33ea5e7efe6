#!/usr/bin/env bash
# run the tests on a throwaway cluster: all, or the given files from sql/, specs/ and t/
# shellcheck source=tools/lib/sandbox.sh
source "$(dirname "$0")/lib/sandbox.sh"

regress=() isolation=() tap=()
for file; do
    [[ -f $root/$file ]] || die "no such test: $file"
    case $file in
        sql/*.sql) regress+=("$(basename "$file" .sql)") ;;
        specs/*.spec) isolation+=("$(basename "$file" .spec)") ;;
        t/*.pl) tap+=("$file") ;;
        *) die "not a test: $file" ;;
    esac
done
selection=()
if (($# > 0)); then
    selection=(REGRESS="${regress[*]}" ISOLATION="${isolation[*]}" PROVE_TESTS="${tap[*]}"
        TAP_TESTS="${tap[*]:+1}")
fi

keep_output() {
    local kept
    kept=test-output/$(basename "$sandbox")
    mkdir -p "$root/$kept"
    cp -R results regression.diffs output_iso tmp_check/log "$sandbox/server.log" "$root/$kept" \
        2>/dev/null || true
    cat regression.diffs output_iso/regression.diffs 2>/dev/null | head -n 300 || true
    die "tests failed; their output and logs are in $kept"
}

need_packages libipc-run-perl
build_extension
start_cluster fsync=off max_prepared_transactions=10
unprivileged make -s installcheck bindir="$bindir" "${selection[@]}" || keep_output
