import pytest

from benchmarks.figures import Target, added_seconds, extended, times_faster


def test_ratio_is_more_when_we_are_faster_and_ignores_an_outlier():
    assert times_faster(ours=[1, 2, 90], theirs=[5, 6, 7]) == 3


def test_overhead_is_what_comes_before_the_report_and_after_the_return_less_settling():
    assert added_seconds(asked=100, reported=103, back=823, returned=1127, settling=300) == 3 + 4


def test_line_is_extended_beyond_its_last_reading_and_meets_it():
    assert [extended((100, 300), (300, 350), to) for to in (300, 1000)] == [350, 525]


@pytest.mark.parametrize(
    ("target", "value", "verdict"),
    [
        (Target(5), 5, "meets 5 or more"),
        (Target(5), 4.99, "MISSES 5 or more"),
        (Target(0.02, at_most=True), 0.01, "meets 0.02 or less"),
        (Target(600, at_most=True), 601, "MISSES 600 or less"),
    ],
)
def test_verdict_follows_the_direction_of_the_target(target, value, verdict):
    assert target.verdict(value) == verdict
