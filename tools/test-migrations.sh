#!/usr/bin/env bash
# install the portable edition with Knex, Alembic and Flyway, and compare each result with psql's
# shellcheck source=tools/lib/node.sh
source "$(dirname "$0")/lib/node.sh"
# shellcheck source=tools/lib/python.sh
source "$(dirname "$0")/lib/python.sh"

with_psql() {
    psql -X -v ON_ERROR_STOP=1 -f idempotency.sql
}

with_knex() {
    cd knex && npm install --no-package-lock --prefer-offline --ignore-scripts --no-audit --no-fund &&
        node_modules/.bin/knex migrate:latest
}

with_alembic() {
    cd alembic && python3 -m venv venv && venv/bin/pip install --no-compile -r requirements.txt &&
        venv/bin/alembic upgrade head
}

with_alembic_sql() {
    cd alembic && venv/bin/alembic upgrade head --sql | psql -X -v ON_ERROR_STOP=1
}

with_flyway() {
    cd flyway && install -D ../idempotency.sql migrations/V1__idempotency.sql && mvn --batch-mode flyway:migrate
}

# Every object with its grants, but for the tools' own tables and the dump's random key.
describe_database() {
    pg_dump --schema-only --exclude-table 'knex_*' --exclude-table 'alembic_*' --exclude-table 'flyway_*' |
        grep -v '^\\\(un\)\?restrict '
}

need_postgres
need_node
command -v mvn >/dev/null || need_packages maven
python3 -c 'import ensurepip' &>/dev/null || need_packages python3-venv
make_sandbox
install_postgres
need_python
check_python t/migrations

# JDBC cannot use a socket. Other users of the machine can reach the port, so it takes a password.
start_cluster fsync=off
port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
PGPASSWORD=$(psql -XAt -c 'SELECT gen_random_uuid()')
psql -Xq -c "CREATE ROLE customer LOGIN CREATEDB PASSWORD '$PGPASSWORD'"
printf '%s\n' 'local all all trust' 'host all customer 127.0.0.1/32 scram-sha-256' >"$sandbox/data/pg_hba.conf"
quietly unprivileged pg_ctl restart -D "$sandbox/data" -l "$sandbox/server.log" -o "-h 127.0.0.1 -p $port"
export PGPORT=$port PGUSER=customer PGPASSWORD

./run portable >t/migrations/idempotency.sql
cd t/migrations || exit
status=0
for tool in psql knex alembic alembic_sql flyway; do
    progress "installing with $tool"
    createdb "$tool"
    if (PGDATABASE=$tool && quietly "with_$tool" && describe_database >"$tool.dump"); then
        grep -q 'CREATE FUNCTION public.idem_begin' "$tool.dump" && diff -u psql.dump "$tool.dump" && continue
    fi
    echo "error: $tool did not install what psql installs" >&2
    status=1
done
((status == 0)) && progress "every tool installed what psql installs"
