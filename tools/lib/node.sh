# shellcheck shell=bash
# Node.js packages, installed in the sandbox's copy of the source and never in the checkout.
# A FOLDER is relative to the top of the repository. It has a package.json, a package-lock.json
# (written with --omit-lockfile-registry-resolved) and a tsconfig.json that extends
# tools/typescript/tsconfig.base.json.

# shellcheck source=tools/lib/sandbox.sh
source "$(dirname "${BASH_SOURCE[0]}")/sandbox.sh"

need_node() {
    # A Node.js from elsewhere brings its own npm, and Debian's would replace both.
    { command -v node && command -v npm; } >/dev/null || need_packages nodejs npm
    { command -v npm && printf '%s\n' v18.19 "$(node --version)" | sort -CV; } &>/dev/null ||
        die "this needs Node.js 18.19 or later, with npm, on PATH."
}

# install_node_package FOLDER [NPM_OPTION...]: after make_sandbox or build_extension.
install_node_package() {
    need_node
    progress "installing the dependencies of $1"
    quietly npm ci --prefix "$build/$1" --prefer-offline --ignore-scripts --no-audit --no-fund "${@:2}"
}

# check_typescript FOLDER: the linter and the type checker, after install_node_package FOLDER.
check_typescript() {
    local tools=$build/tools/typescript
    [[ -d $tools/node_modules ]] || install_node_package tools/typescript
    progress "eslint and tsc on $1"
    (cd "$build/$1" && "$tools/node_modules/.bin/eslint" --config "$tools/eslint.config.js" --max-warnings 0 .) &&
        "$tools/node_modules/.bin/tsc" --project "$build/$1"
}
