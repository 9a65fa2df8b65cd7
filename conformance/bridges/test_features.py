"""Loops, conversion, TLS, refusals and shovels, against the brokers that users have."""

import json

import pytest
from clients import PASSWORD, USER, call
from harness.peers import LARGEST_BYTES, issue_certificate
from harness.relay import Relay

WITH_LOGINS = ["rabbitmq:amqp", "mosquitto:mqtt"]
WITH_HEADERS = [*WITH_LOGINS, "rumqttd:mqtt", "braidmq:amqp", "braidmq:mqtt"]


def against(*brokers):
    return pytest.mark.parametrize("far", brokers, indirect=True)


def bodies(messages):
    return [message.body for message in messages]


@against(*WITH_HEADERS, "mosquitto:mqtt-3", "rumqttd:mqtt-3")
def test_the_same_subjects_cross_both_ways_and_do_not_loop(far, here, bridge, name):
    both, subject = {"subjects": [f"{name}/#"]}, f"{name}/chat"
    for side in here, far.side:
        side.keep(name)
    bridge.put(far.definition() | {"out": both, "in": both})
    bridge.wait_until_running()
    # Each side speaks once it has heard the other, so an echo would come before a later turn.
    for turn in range(4):
        speaker, listener = (far.side, here) if turn % 2 else (here, far.side)
        said = [b"same", b"same", b"turn %d" % turn]
        speaker.publish(subject, said)
        assert bodies(listener.take(name, last=said[-1])) == said
        assert bodies(speaker.take(name, last=said[-1])) == said


@against(*WITH_HEADERS)
def test_prefixes_are_rewritten_and_properties_kept(far, here, bridge, name):
    far.side.keep(name)
    here.keep("commands")
    out = {"subjects": ["sensors/#"], "add_prefix": f"{name}/", "filter": "unit = 'K'"}
    back = {"subjects": [f"to-{name}/#"], "strip_prefix": f"to-{name}/"}
    bridge.put(far.definition() | {"out": out, "in": back})
    bridge.wait_until_running()
    here.publish("sensors/7", [b"68"], unit="F")
    here.publish("sensors/7", [b"293"], unit="K")
    far.side.publish(f"to-{name}/commands/7", [b"\x00\xff"], unit="none")

    [up], [down] = far.side.take(name, last=b"293"), here.take("commands", last=b"\x00\xff")
    assert (up.subject, up.headers["unit"]) == (f"{name}/sensors/7", "K")
    assert (down.subject, down.headers["unit"]) == ("commands/7", "none")
    assert up.content_type == down.content_type == "text/plain"


@against(*WITH_LOGINS)
def test_tls_needs_the_right_authority_and_password(far, here, bridge, name, tls, tmp_path):
    def connect(authority, password):
        remote = [f"{far.side.scheme}s://{USER}@127.0.0.1:{far.tls_port}"]
        trust = {"ca": (authority / "ca.pem").read_text()}
        ways = {"out": {"subjects": [f"{name}/#"]}, "in": {"subjects": [f"to-{name}/#"]}}
        bridge.put({"remote": remote, "password": password, "tls": trust} | ways)

    def wait_for_error(*words):
        status = bridge.wait_for(lambda it: any(w in str(it["last_error"]).lower() for w in words))
        assert status["state"] == "connecting"

    far.side.keep(name)
    here.keep(f"to-{name}")
    connect(issue_certificate(tmp_path), PASSWORD)
    wait_for_error("certificate")
    here.publish(f"{name}/a", [b"waited"])
    connect(tls, "wrong-s3cret")
    wait_for_error("refused", "authorized")
    shown = json.dumps(call(bridge.broker, "GET", "bridges"))

    connect(tls, PASSWORD)
    bridge.wait_until_running()
    far.side.publish(f"to-{name}/a", [b"answer"])
    assert bodies(far.side.take(name, last=b"waited")) == [b"waited"]
    assert bodies(here.take(f"to-{name}", last=b"answer")) == [b"answer"]
    shown += json.dumps(call(bridge.broker, "GET", "bridges")) + bridge.broker.log.read_text()
    assert "s3cret" not in shown


@against(*WITH_LOGINS)
def test_the_standby_address_takes_over(far, here, bridge, name):
    far.side.keep(name)
    with Relay(far.port) as active, Relay(far.port) as standby:
        bridge.put(far.definition(active.port, standby.port) | {"out": {"subjects": [f"{name}/#"]}})
        bridge.wait_for(lambda status: f":{active.port}" in str(status["remote"]))
        active.cut()
        here.publish(f"{name}/a", [b"by the standby"])
        assert far.side.take(name, last=b"by the standby")
        assert f":{standby.port}" in bridge.status()["remote"]


def check_that_it_is_set_aside(far, here, bridge, name, subject, body):
    far.side.keep(name)
    # All three are then under way together.
    definition = far.definition() | {"out": {"subjects": [f"{name}/#", "forbidden/#"]}}
    bridge.put(definition | {"paused": True})
    for message in (f"{name}/a", [b"before"]), (subject, [body]), (f"{name}/a", [b"after"]):
        here.publish(*message)
    bridge.put(definition)

    status = bridge.wait_for(lambda status: status["out"]["forwarded"] and not status["out"]["lag"])
    assert status["out"]["dead_lettered"] == 1
    assert list(dict.fromkeys(bodies(far.side.take(name, last=b"after")))) == [b"before", b"after"]
    [dead] = call(bridge.broker, "GET", f"topics/%2F/bridge.{name}.dead/messages")["items"]
    headers = dead["properties"]["headers"]
    assert (dead["payload_bytes"], headers["x-bridge-subject"]) == (len(body), subject)
    assert headers["x-bridge-reason"]


@against(*WITH_LOGINS, "mosquitto:mqtt-3")
def test_a_message_that_is_too_large_is_a_dead_letter(far, here, bridge, name):
    check_that_it_is_set_aside(far, here, bridge, name, f"{name}/a", b"x" * 2 * LARGEST_BYTES)


@against("mosquitto:mqtt")
def test_a_message_to_a_forbidden_topic_is_a_dead_letter(far, here, bridge, name):
    check_that_it_is_set_aside(far, here, bridge, name, "forbidden/a", b"psst")


@against("rabbitmq:amqp")
@pytest.mark.parametrize("is_outbound", [False, True], ids=["in", "out"])
def test_a_shovel_parameter_moves_a_queue(far, here, near, name, is_outbound):
    ends = [(far.side, far.side.address()), (here, "amqp://")]
    (source, source_uri), (destination, destination_uri) = reversed(ends) if is_outbound else ends
    sent = [b"%d" % number for number in range(200)]
    source.keep(name)
    destination.keep(name)
    source.publish(name, sent)
    shovel = {
        "src-protocol": "amqp091",
        "src-uri": source_uri,
        "src-queue": name,
        "dest-protocol": "amqp091",
        "dest-uri": destination_uri,
        "dest-queue": name,
        "ack-mode": "on-confirm",
    }
    call(near, "PUT", f"parameters/shovel/%2F/{name}", {"value": shovel})
    assert bodies(destination.take(name, last=sent[-1])) == sent
    assert [(it["name"], it["state"]) for it in call(near, "GET", "shovels")] == [(name, "running")]
    call(near, "DELETE", f"parameters/shovel/%2F/{name}")
    assert call(near, "GET", "bridges") == []
