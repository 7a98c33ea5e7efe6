# shellcheck shell=bash
# shellcheck disable=SC2154 # sandbox.sh sets $root
# The earlier releases, which tests take from git's history.

RELEASES=(
    '0.1.0=3c0ce3467d07f2f1b6a60376d544cb759b32cb32'
    '0.2.0=ed85c8f75a08b257d70370f7329024438defbd48'
    '0.3.0=141927059ec933289f2c9ce0cea0b4144c0ccadb'
)

has_history() {
    git -C "$root" cat-file -e "${RELEASES[0]#*=}" 2>/dev/null
}

# add_old_install_scripts FOLDER: lets CREATE EXTENSION make the catalog of every release.
add_old_install_scripts() {
    local release script
    for release in "${RELEASES[@]}"; do
        script=idempotency--${release%=*}.sql
        git -C "$root" archive "${release#*=}" "*/$script" | tar -xOf - >"$1/$script"
    done
}
