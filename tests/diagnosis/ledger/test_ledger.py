from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetmend.config.budget import Window
from fleetmend.contracts.guard import (
    MOST_MACHINES,
    Allowance,
    Ask,
    Caps,
    Finish,
    GiveBackTurn,
    Intend,
    Lease,
    Limits,
    MachineRef,
    Marked,
    MarksSeen,
    Pause,
    Purpose,
    Resume,
    RunSeen,
)
from fleetmend.diagnosis.ledger.admission import Round
from fleetmend.diagnosis.ledger.ledger import Ledger

T0 = datetime(2026, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)
PLENTY = Allowance(count=10_000, window=HOUR)


class World:
    def __init__(self, **limits):
        self.limits = Limits(**{"fleet": Caps(), "rate": PLENTY, "breaker": PLENTY, "repeats": PLENTY} | limits)
        self.limits = self.limits.model_copy(update={"most_machines": limits.get("most_machines", MOST_MACHINES)})
        self.ledger, self.now = Ledger(), T0

    def post(self, *events):
        for event in events:
            self.ledger.apply(event, self.now)
        replies = Round(self.ledger, self.limits, self.now).decide().replies
        self.now += timedelta(seconds=1)
        return {reply.hold_id: reply.reason or reply.ruling for reply in replies}

    def asking(self, hold, *machines, turn=True, run=None, **traits):
        listed = tuple(MachineRef(**{"key": key, "pool": "p"} | traits) for key in machines or [hold])
        return Ask(hold_id=hold, run_id=run or hold, machines=listed, at=self.now, evidence_at=self.now, turn=turn)

    def ask(self, *arguments, **keys):
        return self.post(self.asking(*arguments, **keys))

    def finish(self, hold, **keys):
        return self.post(
            GiveBackTurn(hold_id=hold, at=self.now, acted=True), Finish(hold_id=hold, at=self.now, reason="r", **keys)
        )


@pytest.mark.parametrize("measure", ["out_of_service", "disrupting"])
@pytest.mark.parametrize("scope", ["pool", "domain"])
def test_full_pool_or_domain_holds_up_only_its_own(measure, scope):
    world = World(**{"pools": {"p": Caps(**{measure: 1})}} if scope == "pool" else {"domain": Caps(**{measure: 1})})

    assert world.ask("a", domain="rack") == {"a": "granted"}
    assert world.ask("b", domain="rack") == {"b": "budget_full"}
    assert world.ask("c", domain="other", pool="q") == {"c": "granted"}
    assert world.finish("a") == {"b": "granted"}


def test_several_machines_are_granted_whole_never_overtaken_and_refused_if_too_many():
    world = World(fleet=Caps(out_of_service=3))
    world.ask("a")

    assert world.ask("huge", *"wxyz") == {"huge": "over_budget"}
    assert world.ask("three", *"xyz") == {"three": "budget_full"}
    assert world.ask("one") == {"one": "budget_full"}
    assert world.finish("a") == {"three": "granted"}


def test_run_that_follows_a_terminated_runs_call_keeps_its_turn():
    world = World(fleet=Caps(disrupting=1))
    world.ask("first", "vm", run="same")
    world.post(Intend(lease=Lease(guard="", hold_id="first", turn=True), execution="e", until=world.now + HOUR))
    assert world.ask("other") == {"other": "budget_full"}
    successor = world.asking("heir", "vm", turn=False, run="same")

    assert world.post(successor.model_copy(update={"purpose": Purpose.FOLLOW, "follows_call": True})) == {
        "heir": "granted"
    }
    assert world.post(GiveBackTurn(hold_id="heir", at=world.now, acted=True)) == {"other": "granted"}


def test_quick_repairs_do_not_let_a_whole_fleet_trickle_through():
    world = World(rate=Allowance(count=2, window=HOUR))
    for hold in "ab":
        world.ask(hold)
        world.finish(hold)

    assert world.ask("c") == {"c": "rate_limited"}
    world.now += HOUR
    assert world.post() == {"c": "granted"}


def test_storm_cordons_no_more_than_the_budget_and_trips_the_breaker_for_good():
    world = World(fleet=Caps(out_of_service=10, disrupting=3), breaker=Allowance(count=20, window=HOUR))

    replies = world.post(*(world.asking(f"m{n}") for n in range(2000)))

    assert "granted" not in replies.values()
    assert sum(hold.state == "active" for hold in world.ledger.holds.values()) == 10
    world.now += 48 * HOUR
    assert "granted" not in world.post().values()


def test_host_that_keeps_failing_is_a_repeat_offender_under_any_vm():
    world = World(repeats=Allowance(count=2, window=HOUR))
    for hold in "ab":
        world.ask(hold, host="/b/s/h")
        world.finish(hold)
    world.ledger.apply(world.asking("c", host="/b/s/h"), world.now)

    [reply] = Round(world.ledger, world.limits, world.now).decide().replies

    assert "physical host of c has been repaired 2 times" in reply.repeat_offence


def test_terminated_run_is_locked_until_its_intent_settles_and_counted_until_its_mark_goes():
    world = World(fleet=Caps(out_of_service=2, disrupting=1))
    world.ask("a", node="a")
    world.post(Intend(lease=Lease(guard="", hold_id="a", turn=True), execution="1", until=T0 + HOUR))
    world.post(RunSeen(hold_id="a", at=world.now, alive=False), MarksSeen(pool="p", at=world.now, marks=()))

    assert world.ask("b") == {"b": "budget_full"}
    assert world.ask("again", "a") == {"again": "intent_open"}
    world.post(Finish(hold_id="again", at=world.now, reason="cancelled"))
    world.now += HOUR
    assert world.post() == {"b": "granted"}
    assert world.ask("c", turn=False) == {"c": "budget_full"}
    assert world.post(MarksSeen(pool="p", at=world.now, marks=())) == {"c": "granted"}


@pytest.mark.parametrize(("reason", "left"), [("spot_not_supported", []), ("approval_expired", ["a"])])
def test_unreportable_vm_is_counted_only_while_its_node_is_there(reason, left):
    world = World()
    world.post(ask := world.asking("a", node="a", turn=False))
    world.post(Finish(hold_id="a", at=world.now, reason=reason, keep=True))
    world.post(MarksSeen(pool="p", at=world.now, marks=(Marked(machine=ask.machines[0], hold_id="a", run_id="a"),)))
    assert [*world.ledger.holds] == ["a"]

    world.post(MarksSeen(pool="p", at=world.now, marks=()))

    assert [*world.ledger.holds] == left


def test_second_execution_is_shown_the_first_ones_intent():
    world, lease = World(), Lease(guard="", hold_id="a", turn=True)
    world.ask("a")
    world.post(*(Intend(lease=lease, execution=execution, until=T0 + HOUR) for execution in ("before", "after")))

    assert world.ledger.leases().intents["a"][0] == "before"
    world.post(Pause(reason="r", by="ops", at=T0, pool="other"))
    assert world.ledger.leases().allow(lease)
    world.post(Pause(reason="r", by="ops", at=T0, pool="p"))
    assert not world.ledger.leases().allow(lease)


def test_late_copies_and_old_looks_do_not_bring_a_hold_back():
    world = World()
    ask = world.asking("a", node="a")
    world.post(ask)
    world.finish("a")

    world.post(ask, MarksSeen(pool="p", at=T0, marks=(Marked(machine=ask.machines[0], hold_id="a", run_id="a"),)))

    assert world.ledger.holds == {}


steps = st.tuples(st.sampled_from(["hold", "turn", "give", "finish", "keep", "die", "live"]), st.integers(0, 7))


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(st.lists(steps, min_size=1, max_size=4), max_size=25))
def test_no_order_of_messages_breaks_a_cap_or_a_lock(rounds):
    world = World(fleet=Caps(out_of_service=3, disrupting=2))
    for batch in rounds:
        world.post(
            *(
                {
                    "hold": world.asking(str(n), f"m{n % 5}", turn=False, node=f"m{n % 5}"),
                    "turn": world.asking(str(n), f"m{n % 5}", node=f"m{n % 5}"),
                    "give": GiveBackTurn(hold_id=str(n), at=world.now),
                    "finish": Finish(hold_id=str(n), at=world.now, reason="r"),
                    "keep": Finish(hold_id=str(n), at=world.now, reason="r", keep=True),
                    "die": RunSeen(hold_id=str(n), at=world.now, alive=False),
                    "live": RunSeen(hold_id=str(n), at=world.now, alive=True),
                }[kind]
                for kind, n in batch
            )
        )
        out = [holder for hold in world.ledger.holds.values() for holder in hold.holders() if holder.state != "waiting"]
        assert len(out) == len({holder.machine for holder in out}) <= 3
        assert sum(holder.disrupting for holder in out) <= 2


@pytest.mark.parametrize(
    ("time", "is_open"),
    [
        ("2026-01-03T05:59Z", False),
        ("2026-01-03T06:00Z", True),
        ("2026-01-03T13:59Z", True),
        ("2026-01-04T07:00Z", False),
    ],
)
def test_window_runs_past_midnight_in_its_own_time_zone(time, is_open):
    friday_night = Window(days="Friday", start="22:00", end="6:00", timezone="America/Los_Angeles")

    assert friday_night.is_open(datetime.fromisoformat(time)) is is_open


@pytest.mark.parametrize("ending", ["called off before it saw the grant", "terminated before it marked the node"])
def test_held_node_stays_counted_through_a_takeover_that_comes_to_nothing(ending):
    world = World(fleet=Caps(out_of_service=1))
    first = world.asking("a", node="a")
    world.post(first)
    world.finish("a", keep=True)
    assert world.ask("again", "a", node="a", turn=False) == {"again": "granted"}

    if ending.startswith("called"):
        world.post(Finish(hold_id="again", at=world.now, reason="cancelled", keep=None))
    else:
        world.post(RunSeen(hold_id="again", at=world.now, alive=False))
    world.post(MarksSeen(pool="p", at=world.now, marks=(Marked(machine=first.machines[0], hold_id="a", run_id="a"),)))

    assert world.ask("b") == {"b": "budget_full"}


def test_paused_run_gives_up_its_turn_and_a_hold_that_has_not_cordoned_waits():
    world = World(fleet=Caps(disrupting=1))
    world.ask("a")
    world.ask("uncordoned", turn=False)
    world.post(Pause(reason="r", by="ops", at=T0, pool="p"))

    assert world.ask("a") == {"a": "paused"}
    assert world.ask("uncordoned", turn=False) == {"uncordoned": "paused"}
    assert world.ask("b", pool="q") == {"b": "granted"}
    assert world.post(Resume(reasons=("r",), at=world.now)) == {"a": "budget_full", "uncordoned": "granted"}
