"""One node's results, the same whether they came from its log or from shared storage."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from fleetmend.contracts.pingmesh import Generation

MOST_ROUNDS = 64
"""No reader keeps more."""


class Address(NamedTuple):
    """What an SDID and its IPv4 form both say."""

    server: int
    device: int


@dataclass(frozen=True)
class PingRound:
    at: datetime
    losses: dict[int, dict[Address, float]]
    """By probing device and target: the share of packets lost. What had no sample is left out."""
    unsampled: frozenset[int] = frozenset()
    """The devices with a record that holds no sample, or with one block of two."""
    restarted: frozenset[int] = frozenset()
    """The devices whose probe task began anew, as it does after a reset."""


@dataclass(frozen=True)
class NodeResults:
    node: str
    rounds: tuple[PingRound, ...] = ()
    """Complete ones only, the oldest first."""
    server: int | None = None
    generation: Generation | None = None
    interval: int | None = None
    """task_interval, which only a log states."""
    uid: str | None = None
    zoned: bool = True
    """False when the times are the node's local ones, labelled UTC for want of a zone."""
    doubted: frozenset[int] = frozenset()
    """The devices that an unfinished last round speaks against. That blames none, but holds back a recovery."""
    last_line_at: datetime | None = None
    csv_at: datetime | None = None
    """Beside a log's results: the newest row of the same node's CSV, by which nodes with only a CSV are aged."""


def doubted_by(unfinished: PingRound, before: PingRound | None, server: int | None, *, cut: bool) -> frozenset[int]:
    """A round that ends between two blocks may be whole after all, and then the NPUs that it lacks are absent."""
    doubted = set(unfinished.restarted if cut else unfinished.restarted | unfinished.unsampled)
    for device, targets in unfinished.losses.items():
        for target, loss in targets.items():
            if loss and target.server == server:
                doubted |= {device, target.device}
    if before and not cut:
        doubted |= before.losses.keys() - unfinished.losses.keys()
    return frozenset(doubted)
