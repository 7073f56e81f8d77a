"""Our own faults in one SuperPoD, and what must outlive a run: resets, recurrences, what people have been told.

It is kept in one ConfigMap, so that one compare-and-set decides the cap, a reset and the message to ClusterD.
"""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, Field

from fleetmend.contracts.pingmesh import PingFinding
from fleetmend.contracts.pingmesh_runs import Trouble, Troubles
from fleetmend.diagnosis.pingmesh.faults import SEPARATE, Isolation

OUR_PREFIX = "fleetmend-"
_MOST_IN_A_MESSAGE = 100
_MOST_ENDED = 200
_TROUBLE_UNSEEN_FOR = timedelta(days=1)
_REPEAT_NOTED_EVERY = timedelta(hours=1)


class NpuState(StrEnum):
    PUBLISHING = "publishing"
    ISOLATED = "isolated"
    RECOVERING = "recovering"
    ENDED = "ended"


class FaultSpell(BaseModel):
    fault_id: str
    node: str
    npu: int
    since: datetime
    sender: str
    code: str
    hold_id: str
    run_id: str
    state: NpuState = NpuState.PUBLISHING
    taken: bool = False
    """Whether ClusterD was ever seen to list it."""
    reset_at: datetime | None = None

    @property
    def stands(self) -> bool:
        return self.state in (NpuState.PUBLISHING, NpuState.ISOLATED)

    @property
    def assertion(self) -> str | None:
        """An `occur` is dropped once taken, or each later message would undo a person's own recover."""
        if self.state is NpuState.PUBLISHING:
            return "occur"
        # ClusterD may yet take an `occur` that it never showed.
        return "recover" if self.state is NpuState.RECOVERING or not self.taken else None


class Seen(BaseModel):
    first: datetime
    last: datetime


class Book(BaseModel):
    episodes: list[FaultSpell] = Field(default_factory=list)
    troubles: dict[str, Seen] = Field(default_factory=dict)
    """By `KIND NODE`."""
    dismissed: list[str] = Field(default_factory=list)
    """Nodes that a person wants in service as they are."""
    sent_at: datetime | None = None

    def open_on(self, node: str) -> list[FaultSpell]:
        return [episode for episode in self.episodes if episode.node == node and episode.state is not NpuState.ENDED]

    def recurring(self, node: str, times: int, window: timedelta) -> tuple[int, ...]:
        def count(last: FaultSpell) -> int:
            same = [e for e in self.episodes if (e.node, e.npu) == (node, last.npu) and e.taken]
            return sum(e.code == last.code and last.since - e.since < window for e in same)

        return tuple(e.npu for e in self.open_on(node) if e.stands and count(e) >= times)

    def why_no_room(self, node: str, npus: Collection[int], faults: Iterable[Isolation], most: int) -> str | None:
        out = {(fault.node, npu) for fault in faults if SEPARATE in fault.level for npu in fault.npus}
        out |= {(episode.node, episode.npu) for episode in self.episodes if episode.stands}
        more = {(node, npu) for npu in npus} - out
        if not more or len(out) + len(more) <= most:
            return None
        taken = ", ".join(f"{name} NPU {npu}" for name, npu in sorted(out)[:10])
        return f"A SuperPoD may have {most} NPUs isolated" + (f", and has {len(out)}: {taken}." if out else ".")

    def open(self, node: str, npus: Iterable[int], now: datetime, **whose: str) -> None:
        """`whose` gives the sender, the code, the hold and the run."""
        for old in self.open_on(node):
            if old.state is NpuState.PUBLISHING and (old.sender, old.code) != (whose["sender"], whose["code"]):
                old.state = NpuState.RECOVERING  # the config has been mended since
        for npu in sorted(set(npus) - {episode.npu for episode in self.open_on(node) if episode.stands}):
            # New for each episode, since a late recover erases whatever has its id.
            digest = hashlib.sha256(f"{node}/{npu}/{now.isoformat()}".encode()).hexdigest()[:24]
            self.episodes.append(FaultSpell(fault_id=OUR_PREFIX + digest, node=node, npu=npu, since=now, **whose))
        self.dismissed = [name for name in self.dismissed if name != node]

    def close(self, node: str, npus: Collection[int] | None) -> list[int]:
        """Returns the NPUs that ClusterD has yet to give back."""
        closing = [episode for episode in self.open_on(node) if npus is None or episode.npu in npus]
        for episode in closing:
            episode.state = NpuState.RECOVERING
        return [episode.npu for episode in closing]

    def compare(self, node: str, listed: Sequence[Isolation] | None) -> None:
        """With ClusterD's summary, which is None if there is none."""
        levels = {fault.fault_id: fault.level for fault in listed or ()}
        for episode in self.open_on(node):
            level = levels.get(episode.fault_id)
            episode.taken |= level is not None
            if episode.state is NpuState.PUBLISHING and level == SEPARATE:
                episode.state = NpuState.ISOLATED
            elif episode.state is NpuState.RECOVERING and level is None and (listed is not None or not episode.taken):
                episode.state = NpuState.ENDED

    def forget_old(self, window: timedelta, now: datetime) -> None:
        oldest_open = min((e.since for e in self.episodes if e.state is not NpuState.ENDED), default=now)
        ended = [e for e in self.episodes if e.state is NpuState.ENDED and oldest_open - e.since < window][
            -_MOST_ENDED:
        ]
        self.episodes = [e for e in self.episodes if e.state is not NpuState.ENDED or e in ended]

    def note_troubles(self, seen_now: Troubles, to_tell: Sequence[PingFinding], now: datetime) -> list[Trouble]:
        """Each of `to_tell`, with the time since which it stands. Forgets what is seen to be over."""
        standing, measured = set(map(_key, seen_now.findings)), seen_now.measured
        # The shared fabric has no node, and is seen from any.
        in_view = {*measured, ""} if measured else set()
        self.troubles = {
            key: seen
            for key, seen in self.troubles.items()
            if now - seen.last < _TROUBLE_UNSEEN_FOR and (key in standing or key.partition(" ")[2] not in in_view)
        }
        self.dismissed = [node for node in self.dismissed if node not in seen_now.clean]
        for finding in to_tell:
            seen = self.troubles.setdefault(_key(finding), Seen(first=now, last=now))
            if now - seen.last > _REPEAT_NOTED_EVERY:
                seen.last = now
        return [Trouble(finding=finding, since=self.troubles[_key(finding)].first) for finding in to_tell]

    def message(self, now: datetime, first: str = "") -> dict[str, Any] | None:
        """For ClusterD: all that it has yet to be seen to do. It has one sender, that of the node `first`."""
        pending = sorted(
            (e for e in self.episodes if e.assertion),
            key=lambda e: (e.state is NpuState.ENDED, e.node != first, not e.stands),
        )
        if not pending:
            return None
        faults = [
            {
                "faultId": episode.fault_id,
                "faultType": "NPU",
                "faultCode": episode.code,
                "faultTime": _milliseconds(episode.since),
                "assertion": episode.assertion,
                "influence": [{"nodeName": episode.node, "deviceIds": [episode.npu]}],
                "description": "fleetmend: pingmesh shows this NPU to be faulty",
            }
            for episode in pending
            if episode.sender == pending[0].sender
        ]
        stamp = _milliseconds(now)
        envelope = {"id": f"{OUR_PREFIX}{stamp}", "timestamp": stamp, "version": "1.0", "resource": pending[0].sender}
        return envelope | {"faults": faults[:_MOST_IN_A_MESSAGE]}


def _key(finding: PingFinding) -> str:
    return f"{finding.kind} {finding.node or ''}"


def _milliseconds(at: datetime) -> int:
    return int(at.timestamp() * 1000)
