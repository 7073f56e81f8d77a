from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from fleetmend.contracts.durations import Age, Duration, roughly, spoken
from tests.damage import JUNK, WRONG_VALUES, free_text, seeded

DURATION, AGE = TypeAdapter(Duration), TypeAdapter(Age)
SPELLINGS = {
    "weeks": "w wk weeks",
    "days": "d D day days",
    "hours": "h H hr hours",
    "minutes": "m min mins Minutes",
    "seconds": "s sec seconds",
}
units = st.sampled_from([(unit, word) for unit, words in SPELLINGS.items() for word in words.split()])


@seeded
@given(st.lists(st.tuples(st.sampled_from([0.5, 1, 12]), units), min_size=1, max_size=4), st.sampled_from(["", " "]))
def test_parts_add_up_and_what_we_print_can_be_typed(parts, gap):
    length = sum((timedelta(**{unit: amount}) for amount, (unit, _) in parts), timedelta())

    assert DURATION.validate_python(gap.join(f"{amount}{gap}{word}" for amount, (_, word) in parts)) == length
    assert DURATION.validate_json(DURATION.dump_json(length)) == length
    assert abs(DURATION.validate_python(spoken(length)) - length) <= length / 20
    assert length < timedelta(minutes=10) or length * 0.9 <= DURATION.validate_python(roughly(length)) <= length * 1.01


@seeded
@given(free_text(*JUNK, *"PT10.-dhms", "4294967296", "٣"))
def test_any_text_is_refused_or_within_bounds(text):
    with suppress(ValidationError):
        assert timedelta() < DURATION.validate_python(text) <= timedelta(days=365)


def test_what_is_no_duration_is_refused():
    for value in (*WRONG_VALUES, *JUNK, "9" * 400 + "d", "1e3s", "-1h", "1,5h", "1h30", "500ms", "P", "P9999999999D"):
        with pytest.raises(ValidationError):
            DURATION.validate_python(value)


@pytest.mark.parametrize("typed", ["1M", "1M15d", "2 M 1 week"])
def test_age_that_may_count_months_is_refused(typed):
    with pytest.raises(ValidationError, match="minutes or months"):
        AGE.validate_python(typed)


@pytest.mark.parametrize(("typed", "seconds"), [("1H30M", 5400), ("1M30S", 90), ("5 Min", 300), ("PT1M", 60)])
def test_capital_m_that_can_only_be_minutes_is_taken(typed, seconds):
    assert AGE.validate_python(typed) == timedelta(seconds=seconds)
