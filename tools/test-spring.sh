#!/usr/bin/env bash
# check and test the Spring Boot starter, on both editions and on Spring Boot 3.5 and 4; needs Java 17
# shellcheck source=tools/lib/node.sh
source "$(dirname "$0")/lib/node.sh"
# shellcheck source=tools/lib/editions.sh
source "$(dirname "$0")/lib/editions.sh"
# shellcheck source=tools/lib/java.sh
source "$(dirname "$0")/lib/java.sh"

# JDBC can't use a socket file. Any local user can reach a port, so it takes a password.
start_cluster_on_loopback() {
    local port
    port=$(node -e 'const s = net.createServer().listen(0, "127.0.0.1", () => { console.log(String(s.address().port)); s.close(); })')
    printf '%s\n' 'local all all trust' 'host all all 127.0.0.1/32 scram-sha-256' >"$sandbox/hba.conf"
    start_cluster fsync=off "listen_addresses = '127.0.0.1'" "port = $port" "hba_file = '$sandbox/hba.conf'"
    PGPORT=$port
    PGPASSWORD=$(psql -XAtc 'SELECT gen_random_uuid()')
    export PGPASSWORD
    psql -Xq -v ON_ERROR_STOP=1 <<<"CREATE ROLE app LOGIN CREATEDB PASSWORD '$PGPASSWORD'"
}

# test_line LINE EDITION PART...: the starter's own tests, and those parts of the shared suite.
test_line() {
    local line=$1 edition=$2 service parts=("${@:3}")
    progress "Checkstyle, javac and JUnit on $line, with the $edition edition"
    EDITION=$edition PGUSER=app maven --projects "$line" --also-make package

    progress "the shared suite on $line, with the $edition edition"
    createdb "$edition"
    ./run installer | psql -Xq -v ON_ERROR_STOP=1 -d "$edition"
    service=$(node -p 'JSON.stringify(process.argv.slice(1))' -- \
        java "${SHORT_LIVED_JVM[@]}" -cp "$(class_path "$line")" service.Service)
    PGDATABASE=$edition tsx --test-reporter ./tools/typescript/reporter.js clients/suite/src/middleware/main.ts \
        --service "$service" "${parts[@]/#/--only=}"
}

need_packages pgbouncer
build_extension
install_node_package clients/suite
start_cluster_on_loopback
# Debian puts PgBouncer in a folder that only root has on its PATH.
PATH=$PATH:/usr/sbin

test_line boot4 c comparison crashes rules format options
remove_extension
test_line boot3 portable comparison crashes rules format crowd pgbouncer
