# shellcheck shell=bash
# shellcheck disable=SC2034 # expand reads the variables at_*
# Joining the sources in portable/ into a script.

set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck source=tools/lib/packages.sh
source "$root/tools/lib/packages.sh"
cd "$root/portable"

# functions_in SCHEMA: the names of the functions that the edition creates there, with commas between.
functions_in() {
    sed -n "s/^CREATE OR REPLACE FUNCTION $1\.\([a-z_]*\)(.*/\1/p" {install,protocol,purge}/*.sql citus/distribute.sql | paste -sd,
}

# The sources name the variable at_NAME as @NAME@.
at_version=$(sed -n "s/^default_version = '\(.*\)'/\1/p" "$root/idempotency.control")
at_api_functions=$(functions_in @schema@)
at_inner_functions=$(functions_in idempotency)

# Sets the names that citus/route_template.sql takes from a function of api.sql.
describe_function() {
    local pattern="@schema@\\.$1\\(([^)]*)\\)"$'\n''RETURNS ([^ ]*)[^;]* idempotency\.([a-z_]*)\(current_user, ([^)]*)\)[^;]*;'
    [[ $(<protocol/api.sql) =~ $pattern ]] || die "api.sql has no function $1 that can be routed"
    at_function=$1 at_parameters=${BASH_REMATCH[1]} at_result=${BASH_REMATCH[2]}
    at_entry=${BASH_REMATCH[3]} at_arguments=${BASH_REMATCH[4]}
}

# Migration tools take % and ? for placeholders, so the server puts them back.
print_definitions() {
    echo "EXECUTE replace(replace(replace(\$definitions\$"
    expand "$1" | sed -e '/^--/d' -e 's/%/@percent@/g' -e 's/?/@question@/g' | cat -s
    printf '%s\n\n' "\$definitions\$, '@percent@', chr(37)), '@question@', chr(63)), '@schema@', quote_ident(api_schema));"
}

print_upgrades() {
    local file
    while read -r file; do
        echo "IF string_to_array(installed_version, '.')::integer[] < string_to_array('$(basename "$file" .sql)', '.')::integer[] THEN"
        expand "$file"
        echo 'END IF;'
    done < <(printf '%s\n' upgrades/*.sql | sort -V)
}

# Prints a file, and follows its lines that start with "-- @". portable/README.md lists them.
expand() {
    local line name value
    while IFS= read -r line; do
        case $line in
            '-- @steps '*) expand "${line##* }" ;;
            '-- @definitions '*) print_definitions "${line##* }" ;;
            '-- @upgrades') print_upgrades ;;
            '-- @set '*) read -r _ _ name value <<<"$line" && printf -v "at_$name" %s "$value" ;;
            '-- @route '*) describe_function "${line##* }" && expand citus/route_template.sql ;;
            *@*)
                for name in "${!at_@}"; do line=${line//"@${name#at_}@"/"${!name}"}; done
                printf '%s\n' "$line"
                ;;
            *) printf '%s\n' "$line" ;;
        esac
    done <"$1"
}
