"""Routine work is for no fault, and leaves room for those."""

from fleetmend.contracts.guard import Allowance, Caps
from tests.diagnosis.ledger.test_ledger import HOUR, World


def routine(world, name, machine=None, **changes):
    return world.asking(name, machine or name).model_copy(update={"routine": True, "by_hand": True, **changes})


def test_fault_waits_behind_none_of_24_reboots_which_trip_no_breaker():
    world = World(fleet=Caps(out_of_service=10, disrupting=3), breaker=Allowance(count=20, window=HOUR))

    told = world.post(*(routine(world, f"reboot-{n}") for n in range(24)))

    assert (list(told.values()).count("granted"), world.ledger.breaker) == (1, None)
    assert world.ask("fault") == {"fault": "granted"}


def test_fault_that_asked_later_gets_the_only_place_first():
    world = World(fleet=Caps(out_of_service=1))
    world.post(routine(world, "first"), routine(world, "second"))
    world.ask("fault")

    assert world.finish("first") == {"fault": "granted"}


def test_routine_work_leaves_half_of_the_rate():
    world = World(rate=Allowance(count=4, window=HOUR))

    told = world.post(*(routine(world, name) for name in "abc"), world.asking("fault"))

    assert told == {"fault": "granted", "a": "granted", "b": "rate_limited", "c": "rate_limited"}


def test_storm_of_alerts_trips_the_breaker_whatever_they_start():
    world = World(breaker=Allowance(count=2, window=HOUR))

    world.post(*(routine(world, name, by_alert=True) for name in "abc"))

    assert world.ledger.breaker is not None


def test_reboots_are_no_repairs_and_a_repair_keeps_none_from_happening():
    world = World(repeats=Allowance(count=1, window=HOUR))
    world.post(routine(world, "reboot", "gpu-1"))
    world.finish("reboot")
    fault = world.asking("fault", "gpu-1")

    assert world.ledger.memory.repeat_offence(fault, world.limits.repeats, world.now) is None
    world.post(fault)
    world.finish("fault")
    assert world.post(routine(world, "again", "gpu-1")) == {"again": "granted"}


def test_unhurried_work_takes_no_node_out_before_the_window():
    world = World(outside_window=("p",))

    assert world.post(routine(world, "a", unhurried=True, turn=False)) == {"a": "outside_window"}
    world.limits = world.limits.model_copy(update={"outside_window": ()})
    assert world.post() == {"a": "granted"}
