# shellcheck shell=bash
# Virtual environments with the libraries that clients/python supports, and that package.

# shellcheck source=tools/lib/sandbox.sh
source "$(dirname "${BASH_SOURCE[0]}")/sandbox.sh"

readonly OLDEST_PYTHON=3.10 NEWEST_PYTHON=3.14
python_cache=${IDEM_PYTHON_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/idempotency/python}
python_cache=$(realpath -m "$python_cache")

# find_python VERSION: prints that version's interpreter, or else the system's.
find_python() {
    local prefix=$python_cache/python-$1

    if "python$1" -c 'import ensurepip' &>/dev/null; then
        echo "python$1"
    elif command -v micromamba >/dev/null; then
        [[ -x $prefix/bin/python ]] || quietly micromamba create --yes --prefix "$prefix" \
            --override-channels --channel conda-forge "python=$1"
        echo "$prefix/bin/python"
    else
        progress "using python3, since there is neither python$1 nor micromamba to fetch it"
        python3 -c 'import ensurepip' &>/dev/null || need_packages python3-venv
        echo python3
    fi
}

# need_python [oldest]: sets $python to the interpreter of an environment with the newest Python
# and libraries, or with the oldest. It is made once for each list of packages, in the folder
# IDEM_PYTHON_CACHE.
# shellcheck disable=SC2120
need_python() {
    local project=$root/clients/python version=$NEWEST_PYTHON base lists prefix
    local packages=(--group "$project/pyproject.toml:test")

    if [[ ${1-} == oldest ]]; then
        version=$OLDEST_PYTHON
        packages+=(--constraint "$project/tests/oldest.txt")
    else
        packages+=(--group "$project/pyproject.toml:tools")
    fi
    lists=$(sed -n '/^\[dependency-groups/,/^\[tool/p' "$project/pyproject.toml" |
        cat - "$project/tests/oldest.txt" | cksum)
    prefix=$python_cache/${1-newest}-$version-${lists%% *}
    python=$prefix/bin/python
    [[ ! -e $prefix/complete ]] || return 0

    mkdir -p "$python_cache"
    # Several commands may want the environment at once.
    (
        ! command -v flock >/dev/null || flock 9
        [[ ! -e $prefix/complete ]] || exit 0
        progress "installing Python's libraries into $prefix"
        base=$(find_python "$version")
        quietly "$base" -m venv --clear "$prefix"
        quietly "$python" -m pip install 'pip>=25.1' # The first with --group.
        quietly "$python" -m pip install --no-compile "${packages[@]}"
        touch "$prefix/complete"
    ) 9>"$python_cache/lock"
}

# After make_sandbox or build_extension. Builds the source distribution, and from that the wheel,
# which it installs in the sandbox for $python to find.
install_python_package() {
    need_python
    progress "building and installing the wheel of clients/python"
    quietly "$python" -m build --no-isolation --outdir "$sandbox/dist" "$build/clients/python"
    quietly "$python" -m pip install --no-index --no-deps --target "$sandbox/python" "$sandbox"/dist/*.whl
    export PYTHONPATH=$sandbox/python
}

# check_python FOLDER: the linter, with the rules of clients/python. After need_python.
check_python() {
    local options=(--quiet --no-cache --config "$build/clients/python/pyproject.toml" "$build/$1")
    progress "ruff on $1"
    "$python" -m ruff check "${options[@]}" && "$python" -m ruff format --diff "${options[@]}"
}
