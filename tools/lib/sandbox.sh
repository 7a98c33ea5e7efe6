# shellcheck shell=bash
# A temporary folder with a copy of the source, a private PostgreSQL installation that has the
# extension, and a cluster. All of it goes when the script ends.
#
#   $root     the checkout            $sandbox  the temporary folder
#   $build    the built source copy   $bindir   the private installation's programs

set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck source=tools/lib/packages.sh
source "$root/tools/lib/packages.sh"
# shellcheck source=tools/lib/history.sh
source "$root/tools/lib/history.sh"

# PostgreSQL refuses to run as root.
unprivileged() {
    if ((EUID == 0)); then
        HOME=$sandbox USER=nobody LOGNAME=nobody \
            setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups "$@"
    else
        HOME=$sandbox "$@"
    fi
}

# quietly COMMAND...: shows the output only on failure.
quietly() {
    local output
    output=$("$@" 2>&1) || die "$* failed:"$'\n'"$output"
}

remove_sandbox() {
    local pid_file
    # A test that was interrupted may have left servers of its own in here.
    while read -r pid_file; do
        unprivileged "$bindir/pg_ctl" stop -m immediate -D "$(dirname "$pid_file")" &>/dev/null || true
    done < <(find "$sandbox" -name postmaster.pid 2>/dev/null)
    cd /
    rm -rf "$sandbox"
}

# Creates the folder and enters the source copy.
make_sandbox() {
    local name
    sandbox=$(mktemp -d "${TMPDIR:-/tmp}/idem.XXXXXX")
    build=$sandbox/src
    trap remove_sandbox EXIT
    trap 'exit 130' INT
    trap 'exit 143' TERM

    # Nothing may point a client at one of the user's own servers.
    for name in "${!PG@}"; do
        [[ $name == PG_* ]] || unset "$name"
    done

    mkdir "$build"
    tar -C "$root" -cf - --exclude .git --exclude node_modules --exclude test-output \
        --exclude tmp_check --exclude '*.o' --exclude '*.so' . | tar -C "$build" -xf -
    cd "$build" || exit
}

copy_programs() {
    mkdir -p "$bindir"
    find "$("$PG_CONFIG" --bindir)/" -maxdepth 1 -xtype f \
        \( -name 'pg*' -o -name 'post*' -o -name psql -o -name '*db' -o -name '*user' \) \
        -exec cp -L -t "$bindir" {} +
}

# Links the libraries and the extensions that the sandbox doesn't have yet.
link_other_files() {
    local option directory
    for option in --sharedir --pkglibdir; do
        directory=$("$PG_CONFIG" "$option")
        mkdir -p "$sandbox/pg$directory"
        cp -Rsn "$directory/." "$sandbox/pg$directory"
    done
}

# Copies PG_CONFIG's installation to the same path under $sandbox/pg.
mirror_postgres() {
    local prefix
    prefix=$(dirname "$("$PG_CONFIG" --bindir)")
    bindir=$sandbox/pg$("$PG_CONFIG" --bindir)
    if [[ -d $prefix/conda-meta ]]; then
        # conda-forge's programs have their paths built in, and micromamba rewrites them.
        quietly micromamba create --yes --offline --clone "$prefix" --prefix "$sandbox/pg$prefix"
    else
        # A server finds its files relative to its program, so a link to that would not do.
        copy_programs
    fi
    link_other_files
    # Links to a copy that the user has installed must be neither used nor written through.
    find "$sandbox/pg" -type l -name 'idempotency*' -delete
}

# conda-forge's builds name a compiler that is either beside the server or not installed.
compiler_for_postgres() {
    local compiler flags
    read -r compiler flags < <("$PG_CONFIG" --cc)
    compiler=$(PATH=$PATH:$("$PG_CONFIG" --bindir) command -v "$compiler") || compiler=gcc
    echo "$compiler $flags"
}

# Gives the sandbox to the user that runs the servers.
hand_over_sandbox() {
    # A file with a second link is micromamba's, and shared with its cache.
    ((EUID != 0)) || find "$sandbox" \( -type d -o -links 1 \) -exec chown -h nobody {} +
}

# Adds a private copy of PG_CONFIG's installation, without the extension, and points $bindir and
# PATH at it.
install_postgres() {
    mirror_postgres
    hand_over_sandbox
    PATH=$bindir:$PATH
}

# install_extension [MAKE_ARGUMENT...]: adds a private copy of PG_CONFIG's installation, with the
# extension, and points $bindir and PATH at it. A sandbox can hold several.
install_extension() {
    progress "building for $("$PG_CONFIG" --version)"
    install_postgres
    quietly make -C "$build" clean
    quietly make -C "$build" -j "$(getconf _NPROCESSORS_ONLN)" install DESTDIR="$sandbox/pg" \
        CC="$(compiler_for_postgres)" "$@"
    ! has_history || add_old_install_scripts "$sandbox/pg$("$PG_CONFIG" --sharedir)/extension"
    hand_over_sandbox
}

# build_extension [MAKE_ARGUMENT...]
build_extension() {
    need_postgres
    make_sandbox
    install_extension "$@"
}

# start_cluster [SETTING=VALUE...]: on a socket in the sandbox alone; points the clients at it.
start_cluster() {
    progress "starting a throwaway cluster"
    export PGHOST=$sandbox PGPORT=5432 PGUSER=postgres PGDATABASE=postgres
    quietly unprivileged initdb -D "$sandbox/data" -U postgres -A trust -E UTF8 --no-locale --no-sync
    printf '%s\n' "listen_addresses = ''" "unix_socket_directories = '$sandbox'" "$@" \
        >>"$sandbox/data/postgresql.conf"
    unprivileged pg_ctl start -D "$sandbox/data" -l "$sandbox/server.log" >/dev/null ||
        die "the server did not start: $(cat "$sandbox/server.log")"
}

# Stops the cluster of start_cluster, and deletes it.
remove_cluster() {
    quietly unprivileged pg_ctl stop -m fast -D "$sandbox/data"
    rm -rf "$sandbox/data"
}
