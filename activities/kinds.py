"""Every activity says what it does to the world. Retries and observe mode go by that, and by nothing else."""

import asyncio
import functools
from collections.abc import Callable
from enum import StrEnum
from typing import Any, TypeVar, cast

from temporalio import activity

F = TypeVar("F", bound=Callable[..., Any])


class Kind(StrEnum):
    READ = "read"
    WRITE = "write"
    """Changes something, and is safe to repeat."""
    ONCE = "once"


_KINDS: dict[str, Kind] = {}
_OUTWAITED: set[str] = set()


def kind_of(activity_name: str) -> Kind:
    return _KINDS.get(activity_name, Kind.ONCE)


def _declaring(kind: Kind) -> Callable[[F], F]:
    def declare(function: F) -> F:
        if _KINDS.setdefault(function.__name__, kind) is not kind:
            raise ValueError(f"Two activities of different kinds are named {function.__name__}")
        return activity.defn(function)

    return declare


read = _declaring(Kind.READ)
write = _declaring(Kind.WRITE)
once = _declaring(Kind.ONCE)


def outwaited(function: F) -> F:
    """For a write that a run may abandon and then undo: the run first waits for the attempt that is under way.

    A request that has left cannot be called back, and could otherwise land after the undoing. Put it below `write`.
    """
    _OUTWAITED.add(function.__name__)

    @functools.wraps(function)
    async def to_its_end(*arguments: Any) -> Any:
        attempt = asyncio.ensure_future(function(*arguments))
        try:
            return await asyncio.shield(attempt)
        except asyncio.CancelledError:
            why = activity.cancellation_details() if activity.in_activity() else None
            if not (why and why.cancel_requested):
                attempt.cancel()
            await asyncio.gather(attempt, return_exceptions=True)
            raise

    return cast(F, to_its_end)


def is_outwaited(activity_name: str) -> bool:
    return activity_name in _OUTWAITED
