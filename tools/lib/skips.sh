# shellcheck shell=bash
# Telling what a run of the TAP tests skipped.

# shellcheck source=tools/lib/sandbox.sh
source "$(dirname "${BASH_SOURCE[0]}")/sandbox.sh"

skips=''

# Remembers the skips in the logs of the tests that have just run, as lines of "test<tab>reason".
note_skips() {
    skips+=$({ grep -asiE '^(\[[^]]*\]\([^)]*\) )?(1\.\.0|ok [0-9]+) # skip ' -H tmp_check/log/regress_log_* || true; } |
        sed -E 's/^[^:]*regress_log_([^:]*):[^#]*# skip +/\1\t/I')$'\n'
}

# is_expected_skip REASON
is_expected_skip() {
    local servers=any
    [[ $("$PG_CONFIG" --bindir) == /usr/lib/postgresql/* ]] || servers+='\|other'
    sed -n "s/^\($servers\)  *//p" "$root/t/skips.txt" | grep -xF -- "$1" >/dev/null
}

# Prints the closing line of a run. Under CI, a skip that t/skips.txt does not expect is a failure.
report_skips() {
    local reason line='' unexpected=''
    while read -r reason; do
        line+="${line:+; }$(reason=$reason awk -F '\t' '$2 == ENVIRON["reason"] { print $1 }' <<<"$skips" |
            sort -u | paste -sd ' ') ($reason)"
        is_expected_skip "$reason" || unexpected+="${unexpected:+; }$reason"
    done < <(cut -sf 2 <<<"$skips" | sort -u)
    progress "skipped: ${line:-nothing}"
    [[ -z $unexpected || -z ${CI-} ]] || die "t/skips.txt does not expect: $unexpected"
}
