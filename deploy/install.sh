#!/bin/bash
# Installs the gateway from this clone as a systemd service, or upgrades it without cutting a stream.
#
#   sudo deploy/install.sh --domain HOST [--protocol http2] [--ssh-relay USER@HOST] [--front nginx]
#   sudo deploy/install.sh               upgrade, with the options of earlier runs
#   sudo deploy/install.sh --restart     also restart the services, which changed settings need
#
# Further options: --relay-domain HOST, --relay-port N, --port N, --user NAME and --tunnel-user NAME.
# $DESTDIR, if set, goes in front of every path.
set -euo pipefail
shopt -s nullglob
umask 022

source=$(cd "$(dirname "$0")/.." && pwd)
root=${DESTDIR:-}
code=$root/opt/llm-gateway config=$root/etc/llm-gateway data=$root/var/lib/llm-gateway
units=$root/etc/systemd/system command=$root/usr/local/bin/gateway

die() { echo "Error: $*" >&2 && exit 1; }
step() { echo "== $*"; }
wanted() { [[ -e $work/files/$1 ]]; } # as the options have it

declare -A option=([front]=cloudflared [user]=gateway [tunnel-user]=gateway-tunnel)
restart=
read_options() {
    while (($#)); do
        case $1 in
        -h | --help) sed -n '2,9s/^# \?//p' "$0" && exit ;;
        --restart) restart=yes ;;
        --front=* | --domain=* | --protocol=* | --ssh-relay=* | --relay-domain=* | --relay-port=* | --port=* | --user=* | --tunnel-user=*)
            local name=${1%%=*}
            option[${name#--}]=${1#*=}
            ;;
        --*=*) die "Unknown option ${1%%=*}. See --help." ;;
        *)
            (($# > 1)) || die "$1 is not an option, or needs a value. See --help."
            [[ $1 == --* ]] || die "$1 is not an option. See --help."
            read_options "$1=$2"
            shift
            ;;
        esac
        shift
    done
}

install_packages() {
    if ! python3 -c 'import ensurepip' 2>/dev/null || ! hash curl ssh 2>/dev/null; then
        apt-get update -q
        DEBIAN_FRONTEND=noninteractive apt-get install -qy python3-venv curl ca-certificates openssh-client
    fi
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        die "The gateway needs Python 3.11 or newer: Debian 12, Ubuntu 24.04 or later."
    if [[ ${option[front],,} == cloudflared ]] && ! command -v cloudflared >/dev/null; then
        curl --fail --location --output "$work/cloudflared.deb" \
            "https://github.com/cloudflare/cloudflared/releases/latest/download/cloudflared-linux-$(dpkg --print-architecture).deb" ||
            die "cloudflared could not be downloaded. Install it by hand and run this again."
        dpkg --install "$work/cloudflared.deb"
    fi
}

add_user() {
    id "$1" >/dev/null 2>&1 || useradd --system --user-group --home-dir /nonexistent --shell /usr/sbin/nologin "$1"
}

# Each run gets a virtual environment of its own, so that workers which are still streaming keep theirs.
build_release() {
    python3 -m venv "$release"
    touch "$work/pins"
    if [[ $running && -z $restart ]]; then
        # A reload keeps gunicorn's master, which has already imported these.
        "$previous/bin/python" -m pip freeze | grep -iE '^(gunicorn|gevent|greenlet|zope.*)==' >"$work/pins"
    fi
    "$release/bin/python" -m pip install --quiet --disable-pip-version-check --constraint "$work/pins" \
        "${source}[aws,mysql,postgres,socks,stripe,vertex]" ||
        die "Nothing was changed. If this release needs a newer gunicorn or gevent, run this again with --restart."
}

point_at() {
    ln -sfn "$1" "$code/next"
    mv -T "$code/next" "$code/current"
}

clean_up() {
    if [[ -z $accepted ]]; then
        if [[ $previous ]]; then point_at "$previous"; else rm -f "$code/current"; fi
        rm -rf "$release"
    fi
    rm -rf "$work"
}

make_tunnel_key() {
    add_user "${option[tunnel-user]}"
    install -d "$config/ssh"
    [[ -e $config/ssh/id_ed25519 ]] || ssh-keygen -q -t ed25519 -N '' -C gateway-tunnel -f "$config/ssh/id_ed25519"
    chown "${option[tunnel-user]}" "$config/ssh/id_ed25519"
}

place() {
    if [[ -e $2 ]] && ! cmp -s "$1" "$2"; then changed+=("$2"); fi
    install -D --mode="${3:-644}" "$1" "$2"
}

place_files() {
    local file
    for file in "$work"/files/*.{service,timer}; do place "$file" "$units/${file##*/}"; done
    for file in "$work"/files/{deployment.env,*.conf,*.yml}; do place "$file" "$config/${file##*/}"; done
    install -D "$work/files/gateway.sh" "$command"
    [[ -e $config/gateway.env ]] || install --mode=600 "$work/files/gateway.env" "$config/"
    [[ -e $config/cloudflared.token ]] || install --mode=600 /dev/null "$config/cloudflared.token"
    if wanted relay; then cp -r "$work/files/relay" "$config/"; fi
    printf '%s\n' "${arguments[@]}" >"$config/install.options"
}

start_services() {
    local tunnel
    systemctl daemon-reload
    if [[ $restart ]]; then
        systemctl restart gateway.service
    elif [[ $running ]]; then
        systemctl reload gateway.service
    fi
    for tunnel in gateway-{cloudflared,ssh-tunnel}.service; do
        if wanted "$tunnel"; then
            if [[ $restart ]]; then systemctl try-restart "$tunnel"; fi
        elif [[ -e $units/$tunnel ]]; then
            systemctl disable --now "$tunnel"
            rm "$units/$tunnel"
        fi
    done
    # The tunnels are never started here: on a copied machine they would take live traffic.
    systemctl enable --now gateway.service gateway-backup.timer
}

say_what_is_next() {
    if [[ $running && -z $restart ]] && ((${#changed[@]})); then
        echo "These changed, and take effect when you run this with --restart: ${changed[*]}"
    fi
    [[ $previous ]] || echo "Add a provider: gateway setup. The owner's key is in $data/first-start.txt"
    if ! wanted gateway-cloudflared.service; then
        echo "nginx's server block is in $config/nginx.conf"
    elif ! systemctl is-active --quiet gateway-cloudflared.service; then
        echo "Put the tunnel's token in $config/cloudflared.token, then: systemctl enable --now gateway-cloudflared"
    fi
    if wanted gateway-ssh-tunnel.service && ! systemctl is-active --quiet gateway-ssh-tunnel.service; then
        echo "Set up the relay from $config/relay, put its host key in $config/ssh/known_hosts,"
        echo "then: systemctl enable --now gateway-ssh-tunnel"
    fi
    echo "Check it all: gateway doctor"
}

saved=()
if [[ -r $config/install.options ]]; then mapfile -t saved <"$config/install.options"; fi
read_options "${saved[@]}" "$@"
[[ ${option[domain]:-} ]] || die "Give the public host name: --domain llm.example.com"
((EUID == 0)) || die "Run this with sudo."
arguments=()
for name in "${!option[@]}"; do arguments+=("--$name=${option[$name]}"); done

mkdir -p "$code/releases" "$config"
exec 9>"$code/install.lock"
flock --nonblock 9 || die "Another install is running."
previous=$(readlink "$code/current" || true)
running=
if [[ $previous ]] && systemctl is-active --quiet gateway.service; then running=yes; fi
work=$(mktemp -d) release=$code/releases/$(date -u +%Y%m%d-%H%M%S.%N) accepted='' changed=()
trap clean_up EXIT

step "Packages"
install_packages
step "Release ${release##*/}"
build_release
point_at "$release"

step "Configuration"
render() { "$code/current/bin/python" -P -m gateway deploy render "$work/files" "${arguments[@]}" \
    --config-dir "$config" --data-dir "$data" >/dev/null; }
render # first, since it checks the options
add_user "${option[user]}"
mkdir -p "${data%/*}"
install -d --mode=700 --owner="${option[user]}" "$data"
if wanted relay; then
    make_tunnel_key
    render
fi
place_files
"$command" deploy check || die "The new release cannot start, so it was not taken into use."
accepted=yes

step "Services"
start_services
find "$code/releases" -mindepth 1 -maxdepth 1 | sort | head -n -3 | xargs -r -d '\n' rm -rf
say_what_is_next
