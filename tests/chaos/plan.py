"""From a seed to waves of runs, each with one fault aimed at one of its writes."""

import random
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import count

from tests.chaos.stories import STORIES

BEFORE, AFTER = "before", "after"
EITHER = (BEFORE, AFTER)
LARGEST_WAVE = 63

_OVER_SSH = {"survey", "back-up", "check-source", "describe", "restore"}
_OVER_GRPC = {"reboot", "power-off", "power-on", "validate", "release", "hold", "lift"}
# No server could tell a copy of these from a second call.
_WITHOUT_REQUEST_ID = {"reboot", "power-off", "validate", "reset-card"}
_WITH_NOTHING_TO_UNCORDON = {"power-off", "power-on", "validate", "release", "isolate"}
# The run has made its last check of the node by then, so a person's uncordon comes too late.
_TOO_LATE_TO_STOP = {"last-look", "note-reset"}

# fault: (on which sides of a write's effect it may fall, the writes that it cannot hit)
FAULTS = {
    "kill-before": ((BEFORE,), set()),
    "kill-after": ((AFTER,), set()),
    "freeze": ((AFTER,), set()),
    "restart-temporal": (EITHER, set()),
    "drop-request": ((BEFORE,), set()),
    "drop-reply": ((AFTER,), set()),
    "delay-reply": ((AFTER,), set()),
    "duplicate-reply": ((AFTER,), _OVER_SSH | _OVER_GRPC),
    "duplicate-request": ((AFTER,), _OVER_SSH | _WITHOUT_REQUEST_ID),
    "403": ((BEFORE,), _OVER_SSH),
    "429": ((BEFORE,), _OVER_SSH),
    "5xx-before": ((BEFORE,), _OVER_SSH),
    "5xx-after": ((AFTER,), _OVER_SSH),
    "cancel": (EITHER, set()),
    "terminate": (EITHER, set()),
    "reset": (EITHER, set()),
    "cordon": ((AFTER,), set()),
    "uncordon": ((AFTER,), _WITH_NOTHING_TO_UNCORDON | _TOO_LATE_TO_STOP),
}
# A person races these writes, and comes after the others.
_RACED = {
    ("cordon", "cordon"),
    ("cordon", "uncordon"),
    ("cordon", "lift"),
    ("uncordon", "uncordon"),
    ("uncordon", "lift"),
}

QUICK = (
    ("files", "report", "kill-after"),
    ("report", "cordon", "cordon"),
    ("xid48", "reset", "drop-reply"),
    ("straggler", "evict", "429"),
    ("dpu", "power-off", "5xx-after"),
    ("faulty", "validate", "drop-reply"),
    ("partition", "hold", "drop-request"),
    ("fabric", "cordon", "drop-reply"),
    ("held", "uncordon", "5xx-before"),
    ("wiped", "restore", "drop-reply"),
    ("xid79", "report", "cancel"),
    ("reboot", "reset", "5xx-after"),
    ("hold", "cordon", "429"),
    ("test", "uncordon", "drop-reply"),
    ("planned", "start-repair", "drop-reply"),
    ("rack", "report-rack", "drop-reply"),
    ("observe", "", "kill-after"),
)


@dataclass(frozen=True)
class Aim:
    story: str
    write: str
    """Empty for a run that should write nothing."""
    fault: str
    side: str
    luck: int
    """Seeds what is left open, such as which 5xx, or how far back a Reset goes."""
    goes_first: bool = False
    """The wave's other runs wait until its fault has fallen."""


def _aim(story: str, write: str, fault: str, dice: random.Random) -> Aim:
    side = BEFORE if (fault, write) in _RACED else dice.choice(FAULTS[fault][0])
    return Aim(story, write, fault, side, dice.getrandbits(32))


def quick_wave(seed: int) -> list[Aim]:
    dice = random.Random(seed)
    # Such a write is never sent if another run's kill falls just before it, and its fault would then be missed.
    return [replace(_aim(*row, dice), goes_first=row[1] in _WITHOUT_REQUEST_ID) for row in QUICK]


def wave(seed: int, fault: str, runbooks: Collection[str]) -> list[Aim]:
    """The same whatever other faults the campaign has, so that one wave can be repeated alone."""
    dice = random.Random(f"{seed} {fault}")
    aims = [
        _aim(name, write, fault, dice)
        for name, story in STORIES.items()
        for write in story.writes.split() or [""]
        if write not in FAULTS[fault][1]
    ]
    dice.shuffle(aims)
    return [aim for aim in aims if STORIES[aim.story].model.runbook in runbooks][:LARGEST_WAVE]


def waves(seed: int, faults: Collection[str], runbooks: Collection[str]) -> Iterator[tuple[int, str, list[Aim]]]:
    """Each fault once with this seed, then each with the next, for ever."""
    for number in count(seed):
        for fault in faults:
            yield number, fault, wave(number, fault, runbooks)
