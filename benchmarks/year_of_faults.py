"""A year of faults through the guard's own `Ledger`: how long repairs queue, and what that costs.

Run it with `python -m benchmarks.year_of_faults`. It is seeded, and needs no server.
"""

import heapq
import itertools
import random
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial

from fleetmend.config.budget import Budget, PoolBudget
from fleetmend.config.policy import limits_at
from fleetmend.config.settings import Config
from fleetmend.contracts.converter import data_converter
from fleetmend.contracts.guard import Admission, Ask, Confirm, Event, Finish, GiveBackTurn, MachineRef, Reply, Resume
from fleetmend.diagnosis.ledger.admission import Round
from fleetmend.diagnosis.ledger.ledger import Ledger

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
START = datetime(2026, 1, 1, tzinfo=UTC)
NODES_IN_A_DOMAIN = 18
# Failures in 1,000 node-days on two of Meta's clusters (arXiv 2410.21680).
LOW_RATE, HIGH_RATE = 2.34, 6.50
PERSON_TAKES, PROBE_TAKES = DAY, timedelta(seconds=20)


def moved(draw: random.Random) -> timedelta:
    """After the report, on a managed reservation: a boot on another host, the restore, settling and validation."""
    return draw.uniform(15, 45) * MINUTE


def in_place(draw: random.Random) -> timedelta:
    return draw.uniform(3, 14) * DAY


@dataclass(frozen=True)
class Fleet:
    nodes: int
    rate: float
    repair: Callable[[random.Random], timedelta]
    needs_a_person: float = 0.05
    """The share of repairs after which the node is held."""
    confirmed: float = 0.9
    """The share of faults that the probe bears out."""
    days: int = 365


@dataclass
class Tally:
    faults: int = 0
    queued: list[timedelta] = field(default_factory=list)
    """For each run that got its turn or gave up: how long it had waited."""
    gave_up: int = 0
    breaker_trips: int = 0
    hours_out: float = 0
    most_out: int = 0
    most_listed: int = 0
    most_bytes: int = 0


class Year:
    """A node whose run gives up or is turned away is left to people, and is as good as new."""

    def __init__(self, fleet: Fleet, budget: Budget, seed: int = 1) -> None:
        config = Config(budget=budget, pools={"train": {"gce": {"project": "training"}}})
        self._fleet, self._limits, self._patience = fleet, limits_at(config, START), config.deadlines.queue
        # Apart, so that every budget meets the same faults.
        self._faults, self._draw, self._probes = random.Random(seed), random.Random(-seed), random.Random(f"{seed}")
        self._ledger, self._now, self._tally = Ledger(), START, Tally()
        self._agenda: list[tuple[datetime, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._waiting: dict[str, datetime] = {}
        self._faulty: dict[str, int] = {}
        self._faulty_nodes: set[int] = set()
        self._rate_limited: set[str] = set()

    def play(self) -> Tally:
        tally, weighed, length = self._tally, START, self._fleet.days * DAY
        self._next_fault()
        while self._agenda[0][0] < START + length:
            self._now, _, step = heapq.heappop(self._agenda)
            step()
            self._decide()
            out = self._ledger.census(self._limits).out
            tally.most_out, tally.most_listed = max(tally.most_out, out), max(tally.most_listed, len(self._faulty))
            if self._now - weighed > 7 * DAY:
                weighed, size = self._now, data_converter.payload_converter.to_payload(self._ledger.stored()).ByteSize()
                tally.most_bytes = max(tally.most_bytes, size)
        tally.hours_out = sum(meter.seconds_at(START + length) for meter in self._ledger.meters.values()) / 3600
        return tally

    def _after(self, delay: timedelta, step: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (self._now + delay, next(self._order), step))

    def _apply(self, event: Event) -> None:
        self._ledger.apply(event, self._now)

    def _next_fault(self) -> None:
        self._after(self._faults.expovariate(self._fleet.nodes * self._fleet.rate / 1000) * DAY, self._fault)

    def _fault(self) -> None:
        self._next_fault()
        node = self._faults.randrange(self._fleet.nodes)
        if node in self._faulty_nodes:
            return
        self._tally.faults += 1
        hold, now = f"{self._tally.faults:036}", self._now
        machine = MachineRef(
            key=f"projects/training/zones/us-central1-a/instances/gpu-{node}",
            pool="train",
            node=f"gpu-{node}",
            domain=str(node // NODES_IN_A_DOMAIN),
            host=f"host-{node}",
            accelerators=1,  # so that the ledger's meter counts nodes
        )
        self._faulty[hold], self._waiting[hold] = node, now
        self._faulty_nodes.add(node)
        run_id = f"gpu-{node}.triage-gpu-fault.{node:08x}"
        self._apply(Ask(hold_id=hold, run_id=run_id, machines=(machine,), at=now, evidence_at=now, turn=True))
        if self._probes.random() < self._fleet.confirmed:
            self._after(PROBE_TAKES, partial(self._apply, Confirm(hold_id=hold, pool_size=self._fleet.nodes)))
        self._after(self._patience, partial(self._give_up, hold))

    def _decide(self) -> None:
        was_tripped = self._ledger.breaker is not None
        for reply in Round(self._ledger, self._limits, self._now).decide().replies:
            self._hear(reply)
        if (breaker := self._ledger.breaker) and not was_tripped:
            self._tally.breaker_trips += 1
            self._after(HOUR, lambda: self._apply(Resume(reasons=(breaker.reason,), at=self._now)))
        if self._rate_limited:
            opens = min(self._ledger.turns) + self._limits.rate.window
            if opens < self._agenda[0][0]:
                self._after(opens - self._now, lambda: None)

    def _hear(self, reply: Reply) -> None:
        hold = reply.hold_id
        (self._rate_limited.add if reply.reason == "rate_limited" else self._rate_limited.discard)(hold)
        if reply.ruling is Admission.WAIT or hold not in self._waiting:
            return
        if reply.ruling is not Admission.GRANTED:
            self._give_up(hold)
            return
        self._tally.queued.append(self._now - self._waiting.pop(hold))
        # A drain and a backup, then Google's report operation.
        disruption = (self._draw.uniform(2, 30) + self._draw.uniform(10, 12)) * MINUTE
        held = reply.repeat_offence or self._draw.random() < self._fleet.needs_a_person
        self._after(disruption, lambda: self._apply(GiveBackTurn(hold_id=hold, at=self._now, acted=True)))
        away = disruption + self._fleet.repair(self._draw) + (PERSON_TAKES if held else timedelta())
        self._after(away, partial(self._finish, hold, "repaired"))

    def _give_up(self, hold: str) -> None:
        if hold in self._waiting:
            self._tally.gave_up += 1
            self._tally.queued.append(self._now - self._waiting.pop(hold))
            self._finish(hold, "expired")

    def _finish(self, hold: str, reason: str) -> None:
        self._faulty_nodes.remove(self._faulty.pop(hold))
        self._rate_limited.discard(hold)
        self._apply(Finish(hold_id=hold, at=self._now, reason=reason))


def budget(out_of_service: int, disrupting: int, per_domain: int = 4) -> Budget:
    caps = {"out_of_service": out_of_service, "disrupting": disrupting, "per_domain": {"out_of_service": per_domain}}
    return Budget.model_validate(caps)


def cases() -> Iterator[tuple[Fleet, Budget]]:
    yield Fleet(2000, LOW_RATE, moved), Budget()
    for caps in (budget(3, 1), budget(5, 2), Budget(), budget(20, 6)):
        yield Fleet(2000, HIGH_RATE, moved), caps
    for rate, by_hand in ((LOW_RATE, 65), (HIGH_RATE, 150)):
        for confirmed in (1.0, 0.9, 0.0):
            yield Fleet(2000, rate, in_place, confirmed=confirmed), Budget()
        yield Fleet(2000, rate, in_place, confirmed=0), budget(by_hand, 3, 6)
    yield Fleet(2000, HIGH_RATE, in_place), Budget(out_of_service=25, confirmed_share=0.1)
    yield Fleet(25_000, HIGH_RATE, moved), Budget(out_of_service=250, confirmed_share=0.1, disrupting=10)
    for rate in (LOW_RATE, HIGH_RATE):
        yield Fleet(25_000, rate, in_place), Budget(out_of_service=250, confirmed_share=0.1, disrupting=10)


def row(fleet: Fleet, caps: Budget, tally: Tally) -> list[str]:
    minutes = [wait / MINUTE for wait in tally.queued]
    return [
        f"{fleet.nodes:,}",
        f"{fleet.rate:.2f}",
        fleet.repair.__name__.replace("_", " "),
        f"{fleet.confirmed:.0%}",
        f"{caps.out_of_service} + {caps.confirmed_share_of(PoolBudget()):.0%}, {caps.disrupting}",
        f"{tally.faults:,}",
        f"{sum(wait > 0 for wait in minutes) / len(minutes):.1%}",
        f"{statistics.quantiles(minutes, n=100)[-1]:,.0f} min",
        f"{tally.gave_up:,}",
        f"{tally.hours_out:,.0f}",
        f"{tally.most_out:,}",
        f"{tally.most_listed:,}",
        f"{tally.breaker_trips}",
        f"{tally.most_bytes // 1000} kB",
    ]


def main() -> None:
    heads = ["Nodes", "Rate", "Repair", "Confirmed", "Budget", "Faults", "Queued", "p99 wait", "Gave up"]
    heads += ["Node-hours out", "Most out", "Most held or waiting", "Breaker trips", "Guard's state"]
    print("| " + " | ".join(heads) + " |\n" + "|---" * len(heads) + "|")
    for fleet, caps in cases():
        print("| " + " | ".join(row(fleet, caps, Year(fleet, caps).play())) + " |", flush=True)


if __name__ == "__main__":
    main()
