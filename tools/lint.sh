#!/usr/bin/env bash
# check the C, shell and Perl code
# shellcheck source=tools/lib/sandbox.sh
source "$(dirname "$0")/lib/sandbox.sh"

need_packages clang-format clang-tidy shellcheck libperl-critic-perl
need_postgres
make_sandbox

progress clang-format
clang-format --dry-run --Werror src/*.[ch] src/*/*.[ch] planner/*.c bench/*.c

progress "the compiler, with warnings as errors"
make -s -j "$(getconf _NPROCESSORS_ONLN)" \
    COPT='-Werror -Wextra -Wshadow=local -Wno-unused-parameter -Wno-sign-compare'

progress clang-tidy
printf '%s\n' src/*.c src/*/*.c planner/*.c | xargs -P "$(getconf _NPROCESSORS_ONLN)" -I {} \
    clang-tidy --quiet {} -- -I src -D_GNU_SOURCE -fno-caret-diagnostics \
    -isystem "$("$PG_CONFIG" --includedir-server)"

progress shellcheck
find . -name '*.sh' -exec shellcheck --external-sources run .ci/run {} +

progress perlcritic
perlcritic --quiet t
