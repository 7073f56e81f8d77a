import hashlib
import random
from datetime import timedelta

import pytest

from fleetmend.contracts.converter import data_converter
from fleetmend.contracts.guard import (
    MOST_MACHINES,
    Allowance,
    Ask,
    Caps,
    Confirm,
    Finish,
    GiveBackTurn,
    Intend,
    Lease,
    MachineRef,
    Owe,
    Owed,
    Pause,
    Purpose,
    Resume,
    RunSeen,
)
from fleetmend.contracts.guard_status import GuardStatus
from fleetmend.diagnosis.ledger.admission import Round
from fleetmend.diagnosis.ledger.ledger import Ledger
from tests.diagnosis.ledger.test_ledger import HOUR, World

LARGEST_PAYLOAD = 2 * 2**20


def noise(seed, length):
    """What no compression shortens."""
    return hashlib.sha512(str(seed).encode()).hexdigest()[:length]


def of_a_large_fleet(world, number):
    name = f"gke-training-cluster-a4x-highgpu-pool-{noise(number // 18, 8)}-{noise(number, 4)}"
    domain = f"{noise(number // 1000, 32)}/{noise(-number // 18, 32)}"
    ask = world.asking(
        noise(f"hold {number}", 12),
        f"projects/{'p' * 30}/zones/northamerica-northeast1-a/instances/{name}",
        run=f"{name}.report-faulty-host.{noise(name, 8)}",
        node=name,
        host=f"/{domain}/{noise(f'host {number}', 32)}",
        domain=domain,
    )
    world.now += timedelta(microseconds=int(noise(number, 4), 16))
    return ask.model_copy(update={"execution": noise(f"execution {number}", 36)})


@pytest.mark.slow
def test_full_ledger_with_a_restore_owed_to_every_machine_fits_in_one_payload():
    world = World()
    for number in range(8000):
        world.ledger.memory.note_act(of_a_large_fleet(world, -number), world.now)
    asks = [of_a_large_fleet(world, number) for number in range(1, MOST_MACHINES + 501)]

    replies = world.post(*asks)
    owed = [
        Owed(
            machine=MachineRef(**ask.machines[0].model_dump(include={"key", "pool", "node"})),
            vm=ask.machines[0].key,
            location=f"gs://backups/{ask.machines[0].name}-{int(noise(ask.run_id, 15), 16)}/{ask.at:%Y%m%dT%H%M%S.%f}",
            manifest_sha256=noise(ask.hold_id, 64),
            bytes=int(noise(ask.hold_id, 9), 16),
            run_id=ask.run_id,
            since=ask.at,
            boot=noise(ask.at, 12),
        )
        for ask in asks[:MOST_MACHINES]
    ]
    world.ledger.owed = owed[1:]
    world.post(Owe(owed=owed[0]), *(GiveBackTurn(hold_id=hold, at=world.now, acted=True) for hold in replies))
    world.post(*(Finish(hold_id=hold, at=world.now, reason="not_ready", keep=True) for hold in replies))

    assert [*replies.values()].count("queue_full") == 500
    status, converter = world.ledger.status(world.limits), data_converter.payload_converter
    payloads = converter.to_payloads([world.ledger.stored(), status])
    assert max(payload.ByteSize() for payload in payloads) < 0.9 * LARGEST_PAYLOAD
    assert converter.from_payloads(payloads, [Ledger, GuardStatus]) == [world.ledger, status]


@pytest.mark.parametrize("measure", ["out_of_service", "disrupting"])
@pytest.mark.parametrize("scope", ["fleet", "domain"])
def test_an_event_judges_a_few_of_the_waiters_however_many_there_are(monkeypatch, measure, scope):
    world, judged = World(**{scope: Caps(**{measure: 2})}), []
    world.post(*(world.asking(f"m{n}", domain=str(n % 5)) for n in range(500)))
    world.post()
    for name in ("_admit_hold", "_admit_turn"):
        admit = getattr(Round, name)
        monkeypatch.setattr(Round, name, lambda self, hold, admit=admit: judged.append(hold) or admit(self, hold))

    assert world.finish("m0") == {"m2" if scope == "fleet" else "m10": "granted"}
    assert world.ask("late", domain="0") == {"late": "budget_full"}

    assert len(judged) < 8


def any_event(dice, now, ledger):
    hold = dice.choice([*ledger.holds, f"h{dice.randrange(10**6)}"])
    if (draw := dice.random()) < 0.35:
        numbers = dice.sample(range(40), dice.choice([1] * 9 + [2]))
        machines = tuple(MachineRef(key=f"m{n}", pool=f"p{n % 2}", node=f"m{n}", domain=str(n % 7)) for n in numbers)
        hold = f"h{dice.randrange(10**6)}"
        return Ask(
            hold_id=hold,
            run_id=hold,
            machines=machines,
            at=now,
            evidence_at=now,
            turn=dice.random() < 0.7,
            routine=dice.random() < 0.2,
            purpose=dice.choice([Purpose.DISRUPT] * 9 + [Purpose.FOLLOW]),
            led_by=dice.choice([None] * 12 + [*ledger.holds][-1:]),
        )
    if draw < 0.45 and hold in ledger.holds:
        return ledger.holds[hold].ask.model_copy(update={"turn": True, "at": now})
    return dice.choice(
        [
            *[Confirm(hold_id=hold, pool_size=dice.choice([20, 20, 30]))] * 6,
            *[GiveBackTurn(hold_id=hold, at=now, acted=True)] * 4,
            *[Finish(hold_id=hold, at=now, reason="r", keep=dice.random() < 0.2)] * 7,
            *[RunSeen(hold_id=hold, at=now, alive=dice.random() < 0.7)] * 4,
            Intend(lease=Lease(guard="", hold_id=hold), execution="e", until=now + timedelta(seconds=20)),
            Pause(reason="r", by="ops", at=now, pool=dice.choice([None, "p0"])),
            *[Resume(reasons=("r",), at=now)] * 4,
        ]
    )


@pytest.mark.parametrize("seed", range(8))
def test_grants_are_those_of_a_guard_that_counts_and_judges_everything_afresh(seed):
    dice = random.Random(seed)
    world = World(
        fleet=Caps(out_of_service=dice.randint(2, 8), disrupting=dice.randint(1, 4)),
        pools={"p0": Caps(out_of_service=dice.randint(2, 5), disrupting=2)},
        domain=Caps(out_of_service=2, disrupting=1),
        rate=Allowance(count=dice.randint(2, 8), window=HOUR / 60),
        confirmed_shares={"p0": 0.1, "p1": 0.1},
        most_machines=dice.choice([20, MOST_MACHINES]),
    )
    ledger, limits, grants = world.ledger, world.limits, 0
    for second in range(200):
        now = world.now + timedelta(seconds=second)
        for _ in range(dice.randint(0, 3)):
            ledger.apply(any_event(dice, now, ledger), now)
        afresh = ledger.duplicate()

        rounds = (Round(each, limits, now).decide() for each in (ledger, afresh))

        ours, expected = ([reply for reply in each.replies if reply.ruling != "wait"] for each in rounds)
        assert ours == expected
        slots, recounted = ([h.slot for h in each.status(limits).holders] for each in (ledger, afresh.duplicate()))
        assert slots == recounted
        grants += len(ours)
    assert grants > 10
