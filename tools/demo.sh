#!/usr/bin/env bash
# watch a throwaway server charge once and replay the answer; --portable uses that edition
# shellcheck source=tools/lib/hosted.sh
source "$(dirname "$0")/lib/hosted.sh"

scene() {
    printf '\n\n### %s\n' "$*"
}

# show WHO SQL OUTPUT EXPECTED: the demo stops rather than narrate what did not happen.
show() {
    printf '\n%s> %s\n%s\n' "$1" "$2" "$3"
    [[ $3 == *"$4"* ]] || die "expected to see: $4"
}

# client SQL EXPECTED: one statement on a connection of its own.
client() {
    show client "$1" "$(psql -X -v VERBOSITY=verbose -v SHOW_CONTEXT=never -P footer=off -c "$1" 2>&1 | grep -v '^LOCATION' || true)" "$2"
}

# A connection that stays open between statements.
connect_slow_client() {
    coproc SLOW { PGAPPNAME=slow exec psql -X -P footer=off 2>&1; }
}

slow_client() {
    local line output=
    printf '%s\n\\echo END\n' "$1" >&"${SLOW[1]}"
    while IFS= read -r line <&"${SLOW[0]}" && [[ $line != END ]]; do
        [[ -z $line ]] || output+=$line$'\n'
    done
    show "slow client" "$1" "${output%$'\n'}" "$2"
}

await() {
    local deadline=$((SECONDS + 60))
    until [[ $(psql -XAtc "$1") == t ]]; do
        ((SECONDS < deadline)) || die "gave up waiting for: $1"
        sleep 0.05
    done
}

kill_slow_client() {
    local pid=$SLOW_PID
    printf '\n(kill -9 on the slow client)\n'
    { kill -9 "$pid" && wait "$pid"; } 2>/dev/null || true
    await "SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'slow'"
}

case $* in
    '')
        build_extension
        start_cluster
        scene "The extension"
        client "CREATE EXTENSION idempotency;" "CREATE EXTENSION"
        ;;
    --portable)
        start_hosted_cluster
        scene "The portable edition, installed by a role that is no superuser"
        client "SELECT current_user, current_setting('is_superuser') AS superuser;" "| off"
        show shell "./run portable | psql" "$("$root/run" portable | psql -X 2>&1)" DO
        ;;
    *) die "unknown option: $*. The only option is --portable." ;;
esac

scene "Unguarded: the answer is lost, the client retries, and the customer pays twice"
client "CREATE TABLE payments (id bigint GENERATED ALWAYS AS IDENTITY, amount bigint);" "CREATE TABLE"
client "INSERT INTO payments (amount) VALUES (100) RETURNING *;" "1 |    100"
client "INSERT INTO payments (amount) VALUES (100) RETURNING *;" "2 |    100"
client "SELECT count(*), sum(amount) FROM payments;" "2 | 200"
client "TRUNCATE payments RESTART IDENTITY;" TRUNCATE

scene "Guarded: the retry gets the first answer, and there is one payment"

# pay KEY AMOUNT
pay() {
    echo "SELECT outcome, response FROM idem_insert('$1', 'payments', '{\"amount\": $2}');"
}

client "$(pay order-1 100)" 'new     | {"id": 1, "amount": 100}'
client "$(pay order-1 100)" 'replay  | {"id": 1, "amount": 100}'
client "SELECT count(*), sum(amount) FROM payments;" "1 | 100"

scene "The same key with another amount is refused"
client "$(pay order-1 999)" ID001

scene "While the first attempt is still running, a second connection is told so"
connect_slow_client
slow_client "BEGIN;" BEGIN
slow_client "$(pay order-2 200)" new
client "$(pay order-2 200)" in_progress

scene "A killed connection takes its payment with it, and leaves the key free"
kill_slow_client
client "$(pay order-2 200)" new
client "SELECT count(*), sum(amount) FROM payments;" "2 | 300"

scene "A stored function needs no wrapper: the request's members are its arguments"
client "CREATE FUNCTION charge(amount bigint) RETURNS jsonb LANGUAGE sql AS \$\$
    INSERT INTO payments (amount) VALUES (amount) RETURNING jsonb_build_object('payment_id', id)
\$\$;" "CREATE FUNCTION"
call="SELECT outcome, response FROM idem_call('order-3', 'charge', '{\"amount\": 300}');"
client "$call" 'new     | {"payment_id": 4}'
client "$call" 'replay  | {"payment_id": 4}'

scene "Work outside the database: a lease outlives the transaction, and a crash"
lease="SELECT outcome, attempt, checkpoint, token FROM idem_begin('order-4', '{\"amount\": 400}', lease => '1min')"
connect_slow_client
slow_client "$lease \\gset" ""
slow_client "SELECT :'outcome' AS outcome, :'token' AS token;" new
slow_client "\\o $sandbox/token \\qecho :token \\o" "" >/dev/null
client "$lease;" in_progress
slow_client "SELECT idem_checkpoint('order-4', '{\"authorized\": \"auth_7\"}', lease => '1s', token => :'token');" +
kill_slow_client
await "SELECT outcome = 'abandoned' FROM idem_lookup('order-4')"

scene "The lease has run out: the retry takes over, from the checkpoint"
client "SELECT outcome, attempt, checkpoint FROM idem_begin('order-4', '{\"amount\": 400}');
        SELECT outcome, response FROM idem_finish('order-4', charge(400));" \
    'new     |       2 | {"authorized": "auth_7"}'

scene "Should the first owner come back, it is refused and its payment rolls back"
client "SELECT idem_finish('order-4', charge(400), token => '$(<"$sandbox/token")');" ID003
client "SELECT count(*), sum(amount) FROM payments;" "4 | 1000"

scene "An application with transactions of its own: the first one that writes spends the key"
lease="SELECT outcome, token FROM idem_begin('order-5', '{\"amount\": 500}', lease => '1s')"
connect_slow_client
slow_client "$lease \\gset" ""
slow_client "BEGIN; SELECT charge(500); SELECT idem_spend('order-5', token => :'token'); COMMIT;" $'\n t\nCOMMIT'
kill_slow_client
await "SELECT outcome <> 'in_progress' FROM idem_lookup('order-5')"

scene "It died before it could answer: the retry is told so, and does not pay again"
client "$lease;" interrupted
client "SELECT count(*), sum(amount) FROM payments;" "5 | 1500"

printf '\nFive orders, five payments. To try it yourself: ./run psql%s\n' "${1:+ $1}"
