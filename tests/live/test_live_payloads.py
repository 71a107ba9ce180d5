"""The shapes of MQTT messages."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from softgauge.connections import as_reading
from softgauge.core.samples import BAD
from softgauge.live.links.payloads import Payload

ABSENT = "absent"


@pytest.mark.parametrize(
    ("message", "path", "expected"),
    [
        ("98.3", "", 98.3),
        ("+098.3", "", 98.3),
        ('"98.3"', "", 98.3),
        ("True", "", 1),
        ('"1,234"', "", BAD),
        ('"1_0"', "", BAD),
        ('{"v": 0, "q": true}', "", 0),
        ('{"v": 0, "q": false}', "", BAD),
        ('{"v": 0, "q": false}', "v", BAD),
        ('{"v": 5, "q": 24}', "", BAD),
        ('{"v": 5, "q": 192}', "", 5),
        ('{"Value": 0, "Quality": "Bad"}', "", BAD),
        ('{"Value": 0, "StatusCode": 2156658688}', "Value", BAD),
        ('{"Value": 5, "StatusCode": 0}', "", 5),
        ('{"amps": {"Value": 0, "StatusCode": {"Symbol": "BadCommunicationError"}}}', "amps", BAD),
        ('{"amps": {"Value": 0, "StatusCode": {"Code": 2147483648}}, "hz": {"Value": 5}}', "hz", 5),
        ('{"value": {"dataType": "Double", "value": 5}, "statusCode": {"value": 0}}', "", 5),
        ('{"value": {"dataType": "Double", "value": 5}, "statusCode": {"value": 2156658688}}', "", BAD),
        ('{"Value": 5, "StatusCode": {}}', "", 5),
        ('{"Value": 5, "StatusCode": {"severity": 2}}', "", BAD),
        ('{"Value": 5, "StatusCode": 1280}', "", 5),
        ('{"Value": 5, "Quality": "0x500"}', "", 5),
        ('{"Value": 5, "Quality": {"Code": 0, "Symbol": "Good"}}', "", 5),
        ('{"value": 5, "status": "Comm Failure"}', "", BAD),
        ('{"value": 5, "status": 24}', "", BAD),
        ('{"value": 5, "status": 0}', "", 5),
        ('{"fields": {"amps": 5, "Quality": "OK (0x0)"}}', "fields.amps", 5),
        ('{"amps": 5, "Quality": "The operation succeeded. StatusGood (0x0)"}', "amps", 5),
        ('{"amps": 5, "Quality": "Good, at its low limit (0x500)"}', "amps", 5),
        ('{"amps": 5, "Quality": "The sensor has failed. StatusBadSensorFailure (0x808C0000)"}', "amps", BAD),
        ('{"amps": 5, "Quality": "Bad (0x0)"}', "amps", BAD),
        ('{"Messages": [{"Payload": {"amps": {"Type": 11, "Body": 5}}}]}', "amps", 5),
        ('{"amps": {"Value": {"Type": 10, "Body": 5}, "StatusCode": 2156658688}}', "amps", BAD),
        ('{"amps": 5, "status": {"value": "stopped"}}', "amps", 5),
        ('{"amps": 5, "q": 0, "status": "stopped"}', "amps", 5),
        ('{"amps": 5, "q": 0}', "q", 0),
        ('{"quality": 57.2}', "quality", 57.2),
        ('{"quality": "bad"}', "amps", BAD),
        ('{"PU101.Amps": 5}', "PU101.Amps", 5),
        ('{"d": {"PU101.Amps": {"value": 5}}}', "d.PU101.Amps", 5),
        ('{"values": [{"id": "a.b", "v": 1, "q": true}, {"id": "a.b", "v": 2, "q": true}]}', "a.b", 2),
        ('{"values": [{"id": "a.b", "v": 1, "q": true}, {"id": "a.c", "v": 0, "q": false}]}', "a.b", 1),
        ('{"values": [{"id": "a.b", "v": 1, "q": true}, {"id": "a.b", "v": 0, "q": false}]}', "a.b", BAD),
        ('{"values": [{"id": "a.c", "v": 0, "q": false}]}', "a.b", ABSENT),
        ('[{"NodeId": "a", "Value": {"Value": 5}}]', "a", 5),
        ('{"other": 1}', "amps", ABSENT),
        ('{"other": 1}', "", BAD),
        ('{"amps": null}', "amps", BAD),
        ('{"amps": 5', "amps", BAD),
        ("", "amps", BAD),
    ],
)
def test_a_reading(message, path, expected):
    found = Payload(message.encode()).find(path)
    assert (ABSENT if found is None else as_reading(found.value)) == expected


@pytest.mark.parametrize(
    ("status", "value"), [(0, 5), ("0x0", 5), ("in service", 5), ({"code": 0}, 5), (1, None)]
)
def test_further_codes_and_words_can_be_called_good(status, value):
    payload = json.dumps({"v": 5, "quality": status}).encode()
    assert Payload(payload).find("").value is None
    assert Payload(payload, ["0", "InService"]).find("").value == value


@pytest.mark.parametrize("stamp", [1750000000, 1750000000000, "1750000000", "2025-06-15T15:06:40.0000000Z"])
def test_a_readings_own_time_stamp_wins(stamp):
    message = {"timestamp": 1760000000000, "values": [{"id": "a", "v": 1, "t": stamp}]}
    assert Payload(json.dumps(message).encode()).find("a").stamp.timestamp() == 1750000000


KEYS = st.sampled_from(["v", "q", "t", "id", "a", "a.b", "values", "Quality", "StatusCode", "time"])
LEAVES = st.none() | st.booleans() | st.floats() | st.integers() | KEYS
MESSAGES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=12)


@given(MESSAGES, KEYS | st.just(""))
def test_a_bad_flag_around_any_message_leaves_no_good_reading(message, path):
    wrapped = {"Quality": "Bad", "d": message}
    found = Payload(json.dumps(wrapped).encode()).find(f"d.{path}".rstrip("."))
    assert found is None or found.value is None
