# shellcheck shell=bash
# Other PostgreSQL majors than the system's, from conda-forge. Source it after sandbox.sh.

# need_conda_postgres MAJOR: sets PG_CONFIG to that major, which it fetches only once.
# IDEM_POSTGRES_CACHE chooses the folder. The user nobody must be able to read it, if root tests.
need_conda_postgres() {
    local cache=${IDEM_POSTGRES_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/idempotency/postgresql}
    local packages=("postgresql=$1")

    [[ $1 =~ ^[0-9]+$ ]] || die "not a PostgreSQL major version: $1"
    ((EUID != 0)) || cache=${IDEM_POSTGRES_CACHE:-/var/cache/idempotency/postgresql}
    PG_CONFIG=$(realpath -m "$cache/$1/bin/pg_config")
    export PG_CONFIG
    [[ ! -x $PG_CONFIG ]] || return 0

    command -v micromamba >/dev/null ||
        die "fetching PostgreSQL $1 needs micromamba. Install it, or install PostgreSQL $1 in $cache/$1."
    # From 18 on, conda-forge's builds pass a flag that is too new for Debian 12's compiler.
    (($1 < 18)) || packages+=(gcc_linux-64 sysroot_linux-64=2.17)

    progress "fetching PostgreSQL $1 from conda-forge into $cache/$1"
    quietly micromamba create --yes --prefix "${PG_CONFIG%/bin/pg_config}" \
        --override-channels --channel conda-forge "${packages[@]}"
}
