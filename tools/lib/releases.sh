# shellcheck shell=bash
# The earlier releases, built from git's history, and today's files beside them. The tests in
# t/upgrade find each in $IDEM_RELEASES/VERSION, and today's in $IDEM_RELEASES/new.

# shellcheck source=tools/lib/node.sh
source "$(dirname "${BASH_SOURCE[0]}")/node.sh"
# shellcheck source=tools/lib/python.sh
source "$(dirname "${BASH_SOURCE[0]}")/python.sh"

need_history() {
    local reason='they are built from the history, which a source archive or a shallow clone lacks'
    need_packages git
    ! has_history || return 0
    progress "skipped: the upgrades from earlier releases ($reason)"
    [[ -z ${CI-} ]] || die "CI must run them. Run: git fetch --unshallow"
    return 1
}

# Gives each folder its source, the files that a package would install, and its portable script.
stage_releases() {
    local release folder
    for release in "${RELEASES[@]}"; do
        folder=$IDEM_RELEASES/${release%=*}/source
        mkdir -p "$folder"
        git -C "$root" archive "${release#*=}" | tar -C "$folder" -xf -
    done
    mkdir "$IDEM_RELEASES/new"
    cp -R "$build" "$IDEM_RELEASES/new/source"

    for folder in "$IDEM_RELEASES"/*; do
        progress "building the extension: ${folder##*/}"
        quietly make -C "$folder/source" -j "$(getconf _NPROCESSORS_ONLN)" install DESTDIR="$folder/staged" \
            CC="$(compiler_for_postgres)"
        [[ ! -e $folder/source/tools/portable.sh ]] || "$folder/source/run" portable >"$folder/portable.sql"
    done
}

# Installs the two packages of the last release and of today. The libraries around them are today's.
stage_packages() {
    local folder
    install_node_package examples/http
    need_python
    eslint --config tools/typescript/eslint.config.js --max-warnings 0 --global 'process,Response' t/upgrade
    check_python t/upgrade

    ln -s "$build/node_modules" "$IDEM_RELEASES/node_modules"
    for folder in "$IDEM_RELEASES"/{"${RELEASES[-1]%=*}",new}; do
        progress "building the packages: ${folder##*/}"
        [[ $folder != */new ]] || cp -R "$build/clients/node/dist" "$folder/source/clients/node"
        [[ $folder == */new ]] || quietly bash "$folder/source/clients/node/build.sh" --esm-only
        mkdir "$folder/node_modules"
        ln -s ../source/clients/node "$folder/node_modules/idempotency-pg"
        quietly "$python" -m pip install --no-index --no-deps --no-build-isolation --target "$folder/python" \
            "$folder/source/clients/python"
    done
    export IDEM_PYTHON=$python
}
