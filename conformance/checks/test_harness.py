"""The harness itself: what it lets a suite reach, what it evens out, and what it lets pass."""

import sys

import pytest
from harness.running import Result
from harness.verdict import Difference, complaints
from mosquitto_fixtures import CONNACK, DISCONNECT, SUBACK, even_out

LISTED = {"b": Difference(reason="a clause", symptom="0x81", tests=["b"])}
PASSED = Result("a", "passed")


# `sys.audit` raises the event that a socket would, and opens none.
@pytest.mark.parametrize(
    "event",
    [
        ("socket.connect", None, ("192.0.2.1", 40000)),
        ("socket.connect", None, ("127.0.0.1", 5672)),
        ("socket.connect", None, "/run/a.sock"),
        ("socket.sendto", None, ("2001:db8::1", 40000, 0, 0)),
        ("socket.getaddrinfo", "broker.invalid", 5672, 0, 0, 0),
    ],
)
def test_the_guard_refuses_other_hosts_and_well_known_ports(event):
    with pytest.raises(PermissionError):
        sys.audit(*event)


def test_evening_out_drops_a_reason_string_and_keeps_the_codes():
    assert even_out(DISCONNECT, bytes.fromhex("81 04 1f000178")) == b"\x81"
    assert even_out(SUBACK, bytes.fromhex("0001 04 1f000178 8f")) == bytes.fromhex("0001 00 8f")


def test_evening_out_keeps_a_connacks_other_properties():
    evened = even_out(CONNACK, bytes.fromhex("0100 0b 220040 2700001000 13003c"))
    assert evened == bytes.fromhex("0100 09 22000a 13003c 210014")


def test_a_listed_failure_is_accepted():
    assert not complaints([PASSED, Result("b", "failed", "got 0x81")], LISTED, is_whole=True)


@pytest.mark.parametrize(
    "results",
    [
        [PASSED, Result("b", "failed", "got 0x81"), Result("c", "failed", "got 0x81")],
        [PASSED, Result("b", "failed", "timed out")],
        [PASSED, Result("b", "passed")],
        [PASSED],
        [Result("b", "failed", "got 0x81")],
    ],
    ids=["unlisted", "another symptom", "passes now", "did not run", "nothing passed"],
)
def test_anything_else_is_a_complaint(results):
    assert len(complaints(results, LISTED, is_whole=True)) == 1
