from benchmarks.year_of_faults import HIGH_RATE, Fleet, Year, in_place, moved
from fleetmend.config.budget import Budget


def test_default_budget_lets_nearly_every_repair_that_moves_a_vm_begin_at_once():
    tally = Year(Fleet(2000, HIGH_RATE, moved, days=30), Budget()).play()

    assert 330 < tally.faults < 450  # 13 a day
    assert (tally.gave_up, tally.breaker_trips) == (0, 0)
    assert sum(bool(wait) for wait in tally.queued) < tally.faults / 100


def test_full_budget_is_never_exceeded_and_is_metered():
    tally = Year(Fleet(2000, HIGH_RATE, in_place, confirmed=0, days=20), Budget()).play()

    assert (tally.most_out, tally.gave_up > 100) == (10, True)
    assert 10 * 18 * 24 < tally.hours_out < 10 * 20 * 24


def test_default_budget_has_room_for_confirmed_repairs_that_take_days():
    tally = Year(Fleet(2000, HIGH_RATE, in_place, confirmed=1, days=20), Budget()).play()

    assert (100 < tally.most_out <= 210, tally.gave_up) == (True, 0)
    assert sum(bool(wait) for wait in tally.queued) < tally.faults / 100
