"""How much of each cap is in use, and by whom."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Literal

from fleetmend.contracts.guard import Limits, MachineRef

Measure = Literal["out_of_service", "disrupting"]
Scope = tuple[str, str]
FLEET: Scope = ("fleet", "")

_MOST_NAMED = 10


class Usage:
    def __init__(self, measure: Measure, limits: Limits, *, routine: bool = False) -> None:
        """With `routine`, it holds the machines of such work to their share of each cap."""
        self._measure, self._limits, self._routine = measure, limits, routine
        self._of_hold: dict[str, Sequence[MachineRef]] = {}
        self._users: dict[Scope, dict[tuple[str, int], str]] = defaultdict(dict)

    def put(self, hold_id: str, machines: Sequence[MachineRef]) -> None:
        """In place of whatever this hold used before."""
        before = self._of_hold.pop(hold_id, ())
        if machines:
            self._of_hold[hold_id] = machines
        if machines == before:
            return
        for number, machine in enumerate(before):
            for scope in _scopes(machine):
                del self._users[scope][hold_id, number]
        for number, machine in enumerate(machines):
            for scope in _scopes(machine):
                self._users[scope][hold_id, number] = machine.name

    def has_room(self, scope: Scope, count: int = 1) -> bool:
        return (cap := self._cap(scope)) is None or len(self._users[scope]) + count <= cap

    def full_scope(self, machines: Sequence[MachineRef]) -> Scope | None:
        """The first scope in which these machines do not fit."""
        wanted = Counter(scope for machine in machines for scope in _scopes(machine))
        return next((scope for scope, count in wanted.items() if not self.has_room(scope, count)), None)

    def describe(self, scope: Scope) -> str:
        users = self._users[scope]
        where = "the fleet" if scope == FLEET else " ".join(scope)
        what = "out of service" if self._measure == "out_of_service" else "being disrupted"
        more = f" and {len(users) - _MOST_NAMED} more" if len(users) > _MOST_NAMED else ""
        named = f", and that is taken by {', '.join(islice(users.values(), _MOST_NAMED))}{more}" if users else ""
        return f"The budget lets {where} have {self._cap(scope)} {what}{' for routine work' * self._routine}{named}."

    def _cap(self, scope: Scope) -> int | None:
        kind, name = scope
        caps = {"fleet": self._limits.fleet, "pool": self._limits.pools.get(name)}.get(kind, self._limits.domain)
        cap: int | None = getattr(caps, self._measure, None)
        return routine_share(cap) if self._routine and cap is not None else cap


def routine_share(cap: int) -> int:
    return min(cap, max(cap // 2, 1))


def _scopes(machine: MachineRef) -> list[Scope]:
    return [FLEET, ("pool", machine.pool), *([("failure domain", machine.domain)] if machine.domain else [])]
