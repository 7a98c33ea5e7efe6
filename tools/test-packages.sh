#!/usr/bin/env bash
# install a clone, the source archive and the Debian package, and make a payment on each
# shellcheck source=tools/lib/sandbox.sh
source "$(dirname "$0")/lib/sandbox.sh"

# Like the other tests, this one is of the files as they are, whether committed or not.
commit_source() {
    local git=(git --git-dir "$sandbox/origin.git" --work-tree "$build" -c user.name=test -c user.email=test)
    "${git[@]}" init --quiet
    "${git[@]}" add --all
    "${git[@]}" commit --quiet --message test
}

install_source() {
    quietly make -C "$1" -j "$(getconf _NPROCESSORS_ONLN)"
    quietly make -C "$1" install DESTDIR="$sandbox/pg"
}

install_clone() {
    install_source "$sandbox/clone"
}

install_archive() {
    install_source "$unpacked"
}

# The archive was just built in, so this also shows that stale objects stay out of the package.
install_package() {
    local package
    package=$(cd "$sandbox" && "$unpacked/run" deb)
    # That tag is for uploads to Debian itself.
    lintian --allow-root --fail-on error,warning --suppress-tags initial-upload-closes-no-bugs "$package"
    quietly apt-get install --simulate "$package"
    dpkg-deb --extract "$package" "$sandbox/pg"
}

pay() {
    psql -XAtq -v ON_ERROR_STOP=1 <<'SQL'
CREATE EXTENSION idempotency;
CREATE TABLE payments (id bigint GENERATED ALWAYS AS IDENTITY, amount bigint);
CREATE FUNCTION charge(request jsonb) RETURNS jsonb LANGUAGE sql AS
    'INSERT INTO payments (amount) VALUES (request::bigint) RETURNING to_jsonb(id)';
SELECT outcome, response FROM idem_call('key', 'charge', request => '100');
SELECT outcome, response FROM idem_call('key', 'charge', request => '100');
SELECT sum(amount) FROM payments;
SQL
}

need_packages git lintian
need_postgres
make_sandbox
cd "$sandbox" || exit
# The user's hooks and signing keys have no part in this.
export GIT_CONFIG_GLOBAL=/dev/null
commit_source
git clone --quiet "file://$sandbox/origin.git" clone
quietly make -C clone dist
tar -xzf clone/idempotency-*.tar.gz
unpacked=$(echo "$sandbox"/idempotency-*)

for origin in clone archive package; do
    progress "installing the $origin"
    mirror_postgres
    [[ -z $(find pg -name 'idempotency*') ]] || die "the copy of PostgreSQL has the extension already"
    "install_$origin"

    ((EUID != 0)) || chown nobody "$sandbox"
    PATH=$bindir:$PATH
    start_cluster fsync=off
    answers=$(pay)
    [[ $answers == $'new|1\nreplay|1\n100' ]] || die "the $origin answered:"$'\n'"$answers"
    quietly unprivileged pg_ctl stop -D data
    rm -rf data pg
done
echo "3 passed, 0 failed"
