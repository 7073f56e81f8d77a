"""What counts against a cap other than the low one."""

import pytest

from fleetmend.config.settings import Config
from fleetmend.contracts.guard import Allowance, Caps, Confirm, Pause
from fleetmend.contracts.guard_status import Slot
from fleetmend.contracts.probes import NodeFinding
from fleetmend.diagnosis.gpus.faults import confirms_a_fault
from tests.diagnosis.ledger.test_ledger import HOUR, World


@pytest.fixture
def world():
    return World(fleet=Caps(out_of_service=1), domain=Caps(out_of_service=1), confirmed_shares={"p": 0.1})


def confirm(world, hold, pool_size=20):
    return world.post(Confirm(hold_id=hold, pool_size=pool_size))


def slots(world):
    return {slot: [holder.run_id for holder in world.ledger.status(world.limits).using(slot)] for slot in Slot}


def test_confirmed_faults_free_the_low_cap_until_their_own_is_full(world):
    world.ask("a", domain="rack")
    assert world.post(*(world.asking(name, domain="rack") for name in "bcd")) == dict.fromkeys("bcd", "budget_full")

    assert [confirm(world, name) for name in "abc"] == [{"b": "granted"}, {"c": "granted"}, {}]
    assert slots(world) == {"confirmed": ["a", "b"], "out_of_service": ["c"], "shared": []}
    assert world.finish("a") == {"d": "granted"}


def test_fault_that_is_confirmed_while_it_waits_passes_those_that_are_not(world):
    world.post(*map(world.asking, "abc"))

    assert confirm(world, "c") == {"c": "granted"}


@pytest.mark.parametrize(("pool_size", "cap"), [(9, 0), (10, 1), (70, 7), (2000, 200)])
def test_cap_grows_with_the_pool(world, pool_size, cap):
    world.ask("a")
    confirm(world, "a", pool_size)

    assert world.ledger.status(world.limits).confirmed_caps == {"p": cap}


def test_confirmed_fault_stays_so_when_held_and_taken_over_and_still_obeys_a_pause(world):
    world.ask("first", "vm")
    confirm(world, "first")
    world.finish("first", keep=True)
    world.ask("retry", "vm")
    assert (slots(world)["confirmed"], world.ask("other")) == (["retry"], {"other": "granted"})

    world.post(Pause(reason="why", by="ops", at=world.now), world.asking("late"))
    assert confirm(world, "late") == {}


def test_machines_of_one_act_take_one_place_and_one_turn_and_trip_no_breaker():
    two = Allowance(count=2, window=HOUR)
    world = World(fleet=Caps(out_of_service=2, disrupting=2), domain=Caps(out_of_service=1), breaker=two, rate=two)
    world.ask("leader", domain="rack")
    members = [world.asking(f"m{n}", domain="rack").model_copy(update={"led_by": "leader"}) for n in range(17)]

    assert set(world.post(*members).values()) == {"granted"}
    assert world.ask("other") == {"other": "granted"}
    world.finish("leader")
    assert slots(world)["out_of_service"] == ["m0", "other"]


def share(top, pool):
    config = Config.model_validate({"budget": top, "pools": {"p": {"gce": {"project": "x"}, "budget": pool}}})
    return config.budget.confirmed_share_of(config.pools["p"].budget)


@pytest.mark.parametrize(
    ("top", "pool", "expected"),
    [
        ({"disrupting": 1}, {}, 0.1),
        ({"out_of_service": 10}, {}, 0),
        ({"per_domain": {"out_of_service": 6}}, {}, 0),
        ({}, {"out_of_service": 2}, 0),
        ({"out_of_service": 2, "confirmed_share": "5 %"}, {}, 0.05),
        ({"confirmed_share": 0.2}, {"confirmed_share": 0}, 0),
    ],
)
def test_cap_that_someone_wrote_down_stays_the_most_unless_they_add_a_share(top, pool, expected):
    assert share(top, pool) == expected


@pytest.mark.parametrize("typed", [10, "150%", "a tenth"])
def test_share_that_could_be_a_count_is_refused(typed):
    with pytest.raises(ValueError, match="confirmed_share"):
        share({"confirmed_share": typed}, {})


@pytest.mark.parametrize(
    ("kind", "xid", "told", "confirms"),
    [
        ("gpu_missing", None, [], True),
        ("slowdown", None, [], False),
        ("xid", 79, [79], True),
        ("xid", 79, [], False),
        ("xid", 13, [13], False),
    ],
)
def test_only_a_fault_that_stops_work_and_is_there_now_is_confirmed(kind, xid, told, confirms):
    assert confirms_a_fault([NodeFinding(kind=kind, evidence="", xid=xid)], told, {}) is confirms
