"""Every activity says what it does to the world. Retries and observe mode go by that, and by nothing else."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any, TypeVar

from temporalio import activity

F = TypeVar("F", bound=Callable[..., Any])


class Kind(StrEnum):
    READ = "read"
    WRITE = "write"
    """Changes something, and is safe to repeat."""
    ONCE = "once"


_KINDS: dict[str, Kind] = {}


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
