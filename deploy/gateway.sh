#!/bin/bash
# The `gateway` command on a server: it runs with the service's settings, as the service's user.
set -eu
if ((EUID != 0)); then
    echo "Run this with sudo." >&2
    exit 1
fi

refuse() { echo "Error: $file, line $number: $1." >&2 && exit 1; }

# Read as systemd reads them, not as a script: a URL may hold & or $.
setting='^[[:space:]]*([A-Za-z_][A-Za-z0-9_]*)[[:space:]]*=[[:space:]]*(.*[^[:space:]])?[[:space:]]*$'
for file in "{{config_dir}}/deployment.env" "{{config_dir}}/gateway.env"; do
    number=0 lines=$(sed 's/\r$//; s/\r/\n/g' "$file")
    while IFS= read -r line; do
        number=$((number + 1))
        [[ ! ${line#$'\xef\xbb\xbf'} =~ ^[[:space:]]*([#\;]|$) ]] || continue
        [[ $line =~ $setting ]] || refuse "systemd would skip it. Write NAME=VALUE, with no 'export' or byte order mark"
        name=${BASH_REMATCH[1]} value=${BASH_REMATCH[2]}
        [[ $value != *\\* || $value == \'*\' ]] || refuse "put a value that has a backslash in single quotes"
        [[ $value != *[[:space:]]\#* || $value == [\"\']*[\"\'] ]] || refuse "give the comment a line of its own"
        if [[ $value == \"*\" || $value == \'*\' ]]; then value=${value:1:-1}; fi
        export "$name=$value"
    done <<<"$lines"
done

HOME="{{data_dir}}" exec setpriv --reuid="{{user}}" --regid="$(id -g "{{user}}")" --clear-groups --no-new-privs \
    "{{python}}" -P -m gateway "$@"
