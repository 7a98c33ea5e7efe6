#!/usr/bin/env bash
# measure the guard beside its peers: [--tiny | --ten-million] [--publish] [PART...]
# shellcheck source=tools/lib/node.sh
source "$(dirname "$0")/lib/node.sh"
# shellcheck source=tools/lib/python.sh
source "$(dirname "$0")/lib/python.sh"
# shellcheck source=tools/lib/java.sh
source "$(dirname "$0")/lib/java.sh"

all_parts=(server client http python spring statement portable durable storm stress bulk scale purge)
usage="usage: ./run bench [--tiny | --ten-million] [--publish] [PART...]
The parts are: ${all_parts[*]}. bench/README.md describes them."

size=standard publish=false parts=()
for argument; do
    case $argument in
        --tiny | --ten-million)
            [[ $size == standard || $size == "${argument#--}" ]] ||
                die "--tiny and --ten-million exclude each other."
            size=${argument#--}
            ;;
        --publish) publish=true ;;
        -h | --help) echo "$usage" && exit ;;
        *)
            [[ $argument =~ ^[a-z]+$ && " ${all_parts[*]} " == *" $argument "* ]] ||
                die "unknown argument: $argument"$'\n'"$usage"
            parts+=("$argument")
            ;;
    esac
done
((${#parts[@]} > 0)) || parts=("${all_parts[@]}")
[[ $size != tiny || $publish == false ]] || die "the timings of --tiny mean nothing, so it does not publish."
[[ $size != ten-million || ${parts[*]} == *scale* ]] || die "--ten-million changes only the part scale."

# runs_any PART...
runs_any() {
    local part
    for part; do
        [[ " ${parts[*]} " != *" $part "* ]] || return 0
    done
    return 1
}

! runs_any client http || need_packages redis-server
build_extension
install_node_package bench
! runs_any server client http python spring statement portable || ./run portable >"$sandbox/portable.sql"
! runs_any http python spring || quietly gcc -O2 -Wall -Wextra -Werror -o "$sandbox/delay_proxy" bench/delay_proxy.c
if runs_any python; then
    install_python_package
    export BENCH_PYTHON=$python
fi
if runs_any python && [[ $size == tiny ]]; then
    check_python bench/python
    quietly "$python" -m mypy --config-file clients/python/pyproject.toml --allow-subclassing-any bench/python
fi
if runs_any spring; then
    maven --projects boot4 --also-make -Dmaven.test.skip -Dcheckstyle.skip package
    BENCH_CLASS_PATH=$sandbox/classes:$(<clients/spring/tests/boot4/target/classpath)
    export BENCH_CLASS_PATH
    quietly javac -Xlint:all,-classfile,-path -Werror -cp "$BENCH_CLASS_PATH" -d "$sandbox/classes" bench/spring/*.java
fi
[[ $size != tiny ]] || check_typescript bench
start_cluster shared_buffers=2GB max_wal_size=8GB checkpoint_timeout=1h max_connections=150

# The proxy of the HTTP parts opens a loopback port, through which any local user could connect.
PGPASSWORD=$(psql -XAtc 'SELECT gen_random_uuid()')
export PGPASSWORD
echo 'local all,replication all scram-sha-256' >"$sandbox/data/pg_hba.conf"
quietly psql -Xv ON_ERROR_STOP=1 <<<"ALTER ROLE postgres PASSWORD '$PGPASSWORD'; SELECT pg_reload_conf();"

# These could turn on the admin server and the telemetry of DBOS, whatever its configuration says.
unset "${!DBOS@}"

# Without --publish the figures go to the sandbox's copy, so that every run tries the markers.
pages=$build
[[ $publish == false ]] || pages=$root

# Each part is a process that writes its own figures, so one that fails loses nothing of the others.
cd bench || exit
failed=()
for part in "${parts[@]}"; do
    progress "$part"
    TMPDIR=$sandbox node --import tsx src/main.ts "$size" "$pages" "$part" || failed+=("$part")
done

((${#failed[@]} == 0)) || die "these parts failed: ${failed[*]}"
[[ $size != tiny ]] || progress "every contender did the right work; at this size the timings mean nothing"
[[ $publish == false ]] || progress "wrote the figures to README.md, docs/performance.md and bench/README.md"
progress "done in $SECONDS s"
