#!/usr/bin/env bash
# check and test the recipes for Spring Boot, JDBC, Go and Ruby, on both editions; needs Go 1.25
# shellcheck source=tools/lib/python.sh
source "$(dirname "$0")/lib/python.sh"

readonly MIGRATIONS=spring/src/main/resources/db/migration

compile_java() {
    local report
    progress "checkstyle, javac and Maven"
    # Google's rules are all warnings, which leave the exit status alone.
    report=$(checkstyle -c /google_checks.xml jdbc spring/src/main/java)
    [[ $report != *'[WARN]'* ]] || die "$report"
    javac -Xlint:all -Werror -d "$sandbox/classes" jdbc/*.java
    export CLASSPATH=$sandbox/classes:/usr/share/java/postgresql.jar

    "$build/run" portable >"$MIGRATIONS/V1__idempotency.sql"
    quietly mvn --batch-mode --quiet --file spring package
}

compile_go() {
    progress "gofmt, go vet and go build"
    diff /dev/null <(gofmt -d go)
    CGO_ENABLED=0 go -C go vet ./...
    CGO_ENABLED=0 go -C go build -o "$bindir/go-adapter" ./adapter
}

# JDBC can't use a socket file. Any local user can reach a port, so it takes a password.
start_cluster_on_loopback() {
    local port
    port=$("$python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
    printf '%s\n' 'local all all trust' 'host all all 127.0.0.1/32 scram-sha-256' >"$sandbox/hba.conf"
    start_cluster fsync=off "listen_addresses = '127.0.0.1'" "port = $port" "hba_file = '$sandbox/hba.conf'"
    PGPORT=$port
    PGPASSWORD=$(psql -XAtc 'SELECT gen_random_uuid()')
    export PGPASSWORD
    psql -Xq -v ON_ERROR_STOP=1 <<<"CREATE ROLE app LOGIN CREATEDB PASSWORD '$PGPASSWORD'"
    export PGUSER=app
}

command -v go >/dev/null || die "the Go recipe needs Go 1.25 or later on PATH."
command -v mvn >/dev/null || need_packages maven
need_packages default-jdk-headless libpostgresql-jdbc-java checkstyle ruby-activerecord ruby-pg rubocop
build_extension
need_python
check_python examples/drivers

cd examples/drivers || exit
compile_java
compile_go
progress rubocop
rubocop --cache false --format quiet

start_cluster_on_loopback
createdb c
createdb portable
psql -Xq -v ON_ERROR_STOP=1 -d c -c 'CREATE EXTENSION idempotency' -f "$MIGRATIONS/V2__payments.sql"

progress "testing the C edition"
PGDATABASE=c SPRING_FLYWAY_ENABLED=false "$python" -m pytest -q --tb short
progress "testing the portable edition, which Flyway installs"
PGDATABASE=portable SPRING_FLYWAY_ENABLED=true "$python" -m pytest -q --tb short
