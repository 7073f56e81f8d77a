from fleetmend.cli.rendering import budget
from fleetmend.contracts.guard import Caps, RunSeen
from fleetmend.contracts.guard_status import GuardStatus
from tests.diagnosis.ledger.test_ledger import HOUR, T0, World


def holders(world):
    return [holder for hold in world.ledger.holds.values() for holder in hold.holders()]


def test_machine_is_out_since_its_first_hold_whoever_has_had_it_since():
    world = World()
    world.ask("first", "vm")
    world.finish("first", keep=True)
    world.ask("second", "vm")
    world.post(RunSeen(hold_id="second", at=world.now, alive=False))
    world.ask("parent", "vm")
    world.post(world.asking("child", "vm").model_copy(update={"inherits": "parent"}))
    world.finish("child", keep=True)
    later = world.now = world.now + HOUR

    world.ask("both", "vm", "other")

    assert {(h.machine, h.run_id, h.out_since) for h in holders(world)} == {
        ("vm", "both", T0),
        ("other", "both", later),
    }


def test_machine_that_was_given_back_starts_afresh():
    world = World(fleet=Caps(out_of_service=1))
    world.ask("first", "vm")
    world.finish("first")
    world.ask("other")
    world.ask("second", "vm")
    assert holders(world)[1].out_since is None
    admitted = world.now

    world.finish("other")

    assert [holder.out_since for holder in holders(world)] == [admitted]


def test_status_shows_since_when_it_is_out():
    world = World()
    world.ask("first", "vm")
    [holder] = holders(world)

    def shown(**times):
        return budget(GuardStatus(caps=Caps(), holders=(holder.model_copy(update=times),), pauses=()), [])

    # An older guard gives no `out_since`.
    assert shown(since=T0 + 2400 * HOUR) == shown(out_since=None) != shown(out_since=T0 + 2400 * HOUR)
