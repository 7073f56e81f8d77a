"""Samples with some of their parts replaced, since a document made from nothing is refused at the door."""

import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fleetmend.contracts.alerts import Batch, Source
from fleetmend.diagnosis.alerts.reading import BadDelivery
from fleetmend.diagnosis.alerts.sources import SENDERS, recognise
from tests.damage import places
from tests.diagnosis.alerts.support import NOW, REPORT, SAMPLES, TRIAGE, pushed, read, router, sample

ROUTER = router(TRIAGE, REPORT | {"match": {"alertname": "?*"}})
AWKWARD = [
    *("", "\ud800", "\x00", "²", "nan", "inf", "1e999", "-1", 10**400, 1e308, 2**63),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2000-01-01T00:00:00+23:59", "2026-02-30T00:00:00Z"),
    *("31 Feb 2026 00:00 GMT", "01 May 2026 ::::: +9999", "01 Foo 0000 00:00 UT"),
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def is_read_or_refused(document):
    recognise(document)
    for source, sent in [*((source, document) for source in SENDERS), (Source.PUBSUB, pushed(document))]:
        try:
            delivery = read(source, sent)
        except BadDelivery:
            assert source is not Source.PUBSUB
            continue
        batches = ROUTER.batches(delivery, NOW)
        counted = sum(item.count for batch in batches for item in batch.faults + batch.dropped)
        assert counted == len(delivery.alerts) + delivery.truncated
        for batch in batches:
            assert Batch.model_validate(json.loads(batch.model_dump_json())) == batch


NAMES = sorted(path.stem for path in SAMPLES.iterdir())


@settings(max_examples=300, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(NAMES), st.lists(st.tuples(st.integers(0, 99), VALUES), min_size=1, max_size=3))
def test_no_document_raises_anything_but_a_refusal(name, changes):
    root = [sample(name)]
    for place, value in changes:
        everywhere = list(places(root))
        holder, key = everywhere[place % len(everywhere)]
        holder[key] = value
    is_read_or_refused(root[0])


def test_no_awkward_value_in_any_field_raises_anything_but_a_refusal():
    for name in NAMES:
        root = [sample(name)]
        for holder, key in list(places(root)):
            was = holder[key]
            for holder[key] in AWKWARD:
                is_read_or_refused(root[0])
            holder[key] = was
