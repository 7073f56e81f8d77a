"""Keeping memos small. Temporal Cloud terminates a workflow whose memos together pass 40 KB."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pydantic_core import to_json

T = TypeVar("T")

# In bytes. A run has the first three, beside a few that are small by nature; the guard two; an intake two.
RUN_STATUS, RUN_ALERTS, RUN_CHECKPOINT = 12_000, 10_000, 8_000
RUN_JOINED = 3_000
"""A retry has it twice."""
GUARD_STATUS, GUARD_LEASES = 18_000, 20_000
INTAKE_LOG, INTAKE_WAITING = 32_000, 4_000

_SHORTEST_TEXT = 100


def fits(value: object, room: int) -> bool:
    return len(to_json(value)) <= room


def as_many_as_fit(items: Sequence[T], whole: Callable[[Sequence[T]], object], room: int) -> Sequence[T]:
    """The first of `items`, such that `whole` of them fits."""
    count = len(items)
    while count and not fits(whole(items[:count]), room):
        count = count * 9 // 10
    return items[:count]


def abridged(memo: Any, room: int) -> Any:
    """JSON that is only for people to read, with its longest texts and lists cut."""
    longest, cut = room, memo
    while longest > _SHORTEST_TEXT and not fits(cut, room):
        longest = longest * 3 // 4
        cut = _cut(memo, longest)
    return cut


def _cut(value: Any, longest: int) -> Any:
    if isinstance(value, dict):
        return {key: _cut(each, longest) for key, each in value.items()}
    if isinstance(value, list):
        return [_cut(each, longest) for each in value[: longest // 10]]
    return f"{value[:longest]}…" if isinstance(value, str) and len(value) > longest else value
