"""How a step ends a run. Any other exception is a bug: it fails the workflow task, and the run waits for a fix."""

from typing import ClassVar

from fleetmend.contracts.results import Outcome


class End(Exception):
    outcome: ClassVar[Outcome]

    def __init__(self, reason: str, summary: str, next_step: str = "") -> None:
        super().__init__(summary)
        self.reason = reason
        self.summary = summary
        self.next_step = next_step

    @staticmethod
    def of(outcome: Outcome, why: tuple[str, str, str]) -> "End":
        """From a table's verdict."""
        return next(kind for kind in End.__subclasses__() if kind.outcome is outcome)(*why)


class Refused(End):
    outcome = Outcome.REFUSED


class Stopped(End):
    outcome = Outcome.STOPPED


class NothingToDo(End):
    outcome = Outcome.NOTHING_TO_DO


class Diagnosed(End):
    outcome = Outcome.DIAGNOSED


class NeedsHuman(End):
    outcome = Outcome.NEEDS_HUMAN


class CallFailed(NeedsHuman):
    """An activity failed for good. While a run is still assessing, this is a refusal."""


class CallRefused(CallFailed):
    """A `once` activity certainly had no effect, and may be tried again."""


class CallInDoubt(CallFailed):
    """A `once` activity may have had its effect."""


class Overdue(NeedsHuman):
    """A poll reached its deadline. `summary` is what the last look saw."""
