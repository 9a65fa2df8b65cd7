# shellcheck shell=bash
# What a section's commands find: an empty folder, and a network that is only loopback.
set -euo pipefail

outputs=$PWD
passed() { : >"$outputs/$1.passed"; }

ip link set lo up
printf '%s\n' '127.0.0.1 localhost broker.example a' '127.0.0.2 b' '127.0.0.3 c' '127.0.0.4 d' >hosts
echo 'hosts: files' >nsswitch.conf
mount --bind hosts /etc/hosts
mount --bind nsswitch.conf /etc/nsswitch.conf
mkdir work
cd work

# A broker runs on as if in another terminal, and a benchmark is cut short.
braidmq() {
    case " $* " in
    " serve "* | " demo "*)
        local log
        log=$(mktemp -p "$outputs")
        env braidmq "$@" >>"$log" 2>&1 &
        broker=$!
        until grep -qE '^(ready|Ctrl-C)' "$log"; do
            kill -0 "$broker" 2>/dev/null || { cat "$log" && return 1; }
            sleep 0.02
        done
        cat "$log"
        ;;
    " bench "*--count* | " bench "*--duration*) command braidmq "$@" ;;
    " bench "*) command braidmq "$@" --duration 50ms ;;
    *) command braidmq "$@" ;;
    esac
}

# The rest is for hidden commands.

# stop_broker [SIGNAL]: ends the broker that was started last.
stop_broker() {
    kill "-${1:-TERM}" "$broker"
    wait "$broker" 2>/dev/null || true
}

# Ends open mode, with `admin` as the user whose password is in BRAIDMQ_PASSWORD.
make_admin() {
    export BRAIDMQ_PASSWORD=for-this-test-alone
    braidmq users set admin --tags administrator --password-stdin <<<$BRAIDMQ_PASSWORD
    braidmq permissions set admin '.*' '.*' '.*' --user admin
}

# Writes `fullchain.pem` and `privkey.pem` for broker.example, and has clients trust them.
make_certificate() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=broker.example \
        -addext subjectAltName=DNS:broker.example -addext basicConstraints=critical,CA:FALSE \
        -keyout privkey.pem -out fullchain.pem
    export SSL_CERT_FILE=$PWD/fullchain.pem
}

# start_node HOST: starts a node whose peers are a, b and c, and does not wait for it.
start_node() {
    command braidmq serve --data-dir "$1" --cluster "$1:7450" --peers a:7450,b:7450,c:7450 \
        --mqtt off --amqp off --native off --http "$1:15672" >"$1.log" 2>&1 &
}

# eventually COMMAND...: repeats a command until it succeeds.
eventually() {
    until "$@"; do sleep 0.1; done
}

# up_to_date COUNT: whether that many nodes vote and lack nothing.
up_to_date() {
    [[ $(braidmq cluster status | grep -cE '(leader|voter) +true +0$') == "$1" ]]
}
