"""Making a node Slurm's last choice while its run waits for the budget. Slurm takes the lowest `Weight` first."""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

# Added to the node's own weight, which can so be put back even if the comment is overwritten.
EXTRA_WEIGHT = 16_700_000
# Slurm shifts a weight left by 8 bits within 32, so a higher one would wrap around to a low one.
_TOO_HEAVY = 2**24 - 1
_IN_COMMENT = re.compile(r" ?\(fleetmend: waiting hold=([^\s()]+) run=([^\s()]+)\)")


@dataclass(frozen=True)
class Waiter:
    hold_id: str
    run_id: str

    def after(self, comment: str) -> str:
        text = f"(fleetmend: waiting hold={quote(self.hold_id, safe='/:')} run={quote(self.run_id, safe='/:')})"
        return f"{comment} {text}" if comment else text


def split_waiter(comment: str) -> tuple[str, Waiter | None]:
    if not (found := _IN_COMMENT.search(comment)):
        return comment, None
    return comment[: found.start()] + comment[found.end() :], Waiter(unquote(found[1]), unquote(found[2]))


def own_weight(weight: int) -> int:
    return weight - EXTRA_WEIGHT if EXTRA_WEIGHT <= weight < _TOO_HEAVY else weight


def steering_weight(weight: int) -> int | None:
    """None if the node's own weight leaves no room."""
    heavier = own_weight(weight) + EXTRA_WEIGHT
    return heavier if heavier < _TOO_HEAVY else None
