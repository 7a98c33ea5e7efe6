#!/usr/bin/env bash
# test the C edition and its purge worker under AddressSanitizer and UBSan, with assertions on
# shellcheck source=tools/lib/suites.sh
source "$(dirname "$0")/lib/suites.sh"

# The server is not instrumented, so the runtime is preloaded into it, and into no client.
# It frees little at exit, and measures its stack by the addresses of local variables.
prepare_installation() {
    # This starts the runtime first. Started from inside p11-kit's newlocale(), it deadlocks.
    gcc -x c - -shared -fPIC -fsanitize=address -Wl,-z,initfirst -o "$sandbox/start_asan.so" \
        <<<'int unused;'
    mv "$bindir/postgres" "$bindir/postgres.plain"
    cat >"$bindir/postgres" <<WRAPPER
#!/usr/bin/env bash
export LD_PRELOAD='$(gcc -print-file-name=libasan.so) $sandbox/start_asan.so'
export ASAN_OPTIONS=detect_leaks=0:quarantine_size_mb=8:malloc_context_size=8:detect_stack_use_after_return=0:abort_on_error=1
export UBSAN_OPTIONS=print_stacktrace=1:abort_on_error=1
# pg_ctl restart runs the program that the server takes itself for.
exec -a '$bindir/postgres' '$bindir/postgres.plain' "\$@"
WRAPPER
    chmod +x "$bindir/postgres"
}

choose_tests sanitize --c "$@"
flags=(-O1 -g -fno-omit-frame-pointer '-fsanitize=address,undefined' -fno-sanitize-recover=all
    -DUSE_ASSERT_CHECKING -include tools/lib/sanitize_palloc.h)
run_tests CC=gcc COPT="${flags[*]}"
