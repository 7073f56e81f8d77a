import json

import pytest

from fleetmend.diagnosis.alerts.reading import BadDelivery, read_json


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
def test_each_of_jsons_encodings_reads_alike(encoding):
    assert read_json('{"room": "Méditerranée 🔥"}\r\n'.encode(encoding)) == {"room": "Méditerranée 🔥"}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf \r\n", "empty"),
        (b'{"alerts": [', "line 1 column"),
        (b"{} {}", "trailing"),
        ('{"room": "é"}'.encode("cp1252"), "not utf-8 text"),
        (b"[" * 300 + b"]" * 300, "nested too deeply"),
        (b"[" * 300 + b'"\\ud800"' + b"]" * 300, "nested too deeply"),
        (b"[" * 5000 + b'"\\ud800"', "nested too deeply"),
        (b"[" * 2_000_000, "nested too deeply"),
        (b"[" + b"{}," * 1_100_000 + b"{}]", "too many values"),
        (b"9" * 1_000_000, "number is too long"),
        (b'["\\ud800", ' + b"9" * 5000 + b"]", "number is too long"),
        (b'{"value": NaN}', "no NaN"),
        (b'["\\ud800", NaN]', "no NaN"),
        (b'{"value": -Infinity}', "no Infinity"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_a_body_that_cannot_be_read_is_refused_with_the_cause(body, cause):
    with pytest.raises(BadDelivery, match=cause):
        read_json(body)


def test_half_an_emoji_is_replaced_and_a_whole_one_kept():
    document = {"cut \udc00": "hot \ud83d", "whole": "🔥", "path": "C:\\ud83d"}

    assert read_json(json.dumps(document).encode()) == {"cut ?": "hot ?", "whole": "🔥", "path": "C:\\ud83d"}
