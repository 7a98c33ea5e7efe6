#!/usr/bin/env bash
# print the SQL script with which every package installs an edition
# shellcheck source=tools/lib/expand.sh
source "$(dirname "$0")/lib/expand.sh"

(($# == 0)) || die "usage: ./run installer"

# Spring's ScriptUtils puts a script on one line, and knows no dollar quotes. So the comments go, all
# but the first line, and a literal that continues on the next line is joined.
expand installer.sql |
    sed -E -e "1!s/^(([^'-]|-[^'-]|-?'[^']*')*)--.*/\1/" -e 's/ +$//' -e '/^$/d' |
    sed -e ':more' -e '$!{N;bmore' -e '}' -e "s/'\n *'//g"
