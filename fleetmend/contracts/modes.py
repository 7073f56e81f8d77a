"""How much a run may do by itself."""

from enum import StrEnum
from typing import Self


class Word(StrEnum):
    """An enum that people type: letter case, surrounding space and `-` for `_` do not matter."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        typed = str(value).strip().replace("-", "_").casefold()
        return next((member for member in cls if member.value.replace("-", "_").casefold() == typed), None)


class Mode(Word):
    OBSERVE = "observe"
    APPROVE = "approve"
    AUTO = "auto"

    def lowered_to(self, other: "Mode | None") -> "Mode":
        return self if other is None else min(self, other, key=list(Mode).index)
