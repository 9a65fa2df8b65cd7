#!/usr/bin/env bash
# A command waits for a door lock that is offline, even if the broker restarts meanwhile.
#
#     examples/offline_lock.sh enrol [MQTT_PORT]
#     examples/offline_lock.sh send [MQTT_PORT]
#     ... kill the broker, and start it again ...
#     examples/offline_lock.sh wake [MQTT_PORT]
set -eu
broker=(-h 127.0.0.1 -p "${2:-1883}")

# `-c` asks for a session that outlives the connection. The client id names it.
lock=(mosquitto_sub "${broker[@]}" -c -i front-door -q 1 -t locks/front-door/command)

case ${1:-} in
enrol) # The lock subscribes, and goes offline.
    "${lock[@]}" -E ;;
send) # With QoS 1, this returns once the command is on disk.
    mosquitto_pub "${broker[@]}" -q 1 -t locks/front-door/command -m unlock ;;
wake) # The lock comes back, and prints one command.
    "${lock[@]}" -C 1 -W 30 ;;
*)
    echo "usage: $0 enrol|send|wake [MQTT_PORT]" >&2
    exit 2 ;;
esac
