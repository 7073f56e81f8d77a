"""The acts of a site's runbook that a run has begun, so that its retry repeats none."""

from dataclasses import dataclass

from fleetmend.contracts.results import SentAct


@dataclass
class SentActs:
    acts: dict[int, SentAct]
    _count: int = 0
    calls_made: int = 0
    """How many `once` activities have returned."""

    def next_number(self) -> int:
        self._count += 1
        return self._count

    def note(self, number: int, action: str, *, finished: bool | None) -> None:
        """None if it certainly had no effect."""
        self.acts.pop(number, None)
        if finished is not None:
            self.acts[number] = SentAct(action=action, finished=finished)

    def settle(self) -> None:
        """The act that was left in doubt has been proved."""
        self.acts = {number: act.model_copy(update={"finished": True}) for number, act in self.acts.items()}
