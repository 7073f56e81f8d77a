"""From a seed to waves of runs, each with one fault aimed at one of its writes."""

import random
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import count

from tests.chaos.stories import ALERTED, RELEASED, STORIES

BEFORE, AFTER = "before", "after"
EITHER = (BEFORE, AFTER)
# With many more, Temporal's development server on two cores falls behind its own timeouts.
AT_ONCE = 14

_OVER_SSH = {"survey", "back-up", "check-source", "describe", "restore", "set-aside", "reset-gpus", "probe"}
_OVER_GRPC = {"reboot", "power-off", "power-on", "validate", "release", "hold", "lift"}
_BY_A_COMMAND = {"drain", "requeue", "renote", "resume", "commit"}
# It goes to the gateway, and before there is a run.
_ALERT = {"deliver"}
_WITH_NO_STATUS = _OVER_SSH | _ALERT
# No server could tell a copy of these from a second call.
_WITHOUT_REQUEST_ID = {"reboot", "power-off", "validate", "reset-card", "bmc-restart", "bmc-off"}
_WITH_NOTHING_TO_UNCORDON = {"power-off", "power-on", "validate", "release", "isolate", "resume", "probe"}
# The run has made its last check of the node by then, so a person's uncordon comes too late.
_TOO_LATE_TO_STOP = {"last-look", "note-reset", "reset-gpus"}

# fault: (on which sides of a write's effect it may fall, the writes that it cannot hit)
FAULTS = {
    "kill-before": ((BEFORE,), set()),
    "kill-after": ((AFTER,), set()),
    "freeze": ((AFTER,), set()),
    "restart-temporal": (EITHER, set()),
    "drop-request": ((BEFORE,), _ALERT),
    "drop-reply": ((AFTER,), set()),
    "delay-reply": ((AFTER,), _ALERT),
    "duplicate-reply": ((AFTER,), _WITH_NO_STATUS | _OVER_GRPC | _BY_A_COMMAND),
    "duplicate-request": ((AFTER,), _OVER_SSH | _WITHOUT_REQUEST_ID),
    "403": ((BEFORE,), _WITH_NO_STATUS),
    "429": ((BEFORE,), _WITH_NO_STATUS),
    "5xx-before": ((BEFORE,), _WITH_NO_STATUS),
    "5xx-after": ((AFTER,), _WITH_NO_STATUS),
    "cancel": (EITHER, _ALERT),
    "terminate": (EITHER, _ALERT),
    "reset": (EITHER, _ALERT),
    "cordon": ((AFTER,), set()),
    "uncordon": ((AFTER,), _WITH_NOTHING_TO_UNCORDON | _TOO_LATE_TO_STOP | _ALERT),
    "terminate-guard": (EITHER, set()),
    "reset-guard": (EITHER, set()),
    "terminate-intake": ((AFTER,), set()),
    "reset-intake": ((AFTER,), set()),
    "terminate-record": (EITHER, _ALERT | {"probe"}),
    "reset-record": (EITHER, _ALERT | {"probe"}),
    "upgrade": (EITHER, set()),
}
_ONLY_IN = {"terminate-intake": ALERTED, "reset-intake": ALERTED, "upgrade": RELEASED}
# A person races these writes, and comes after the others.
_RACED = {
    ("cordon", "cordon"),
    ("cordon", "uncordon"),
    ("cordon", "lift"),
    ("uncordon", "uncordon"),
    ("uncordon", "lift"),
}

QUICK = (
    ("disks", "report", "kill-after"),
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


def wave(seed: int, fault: str, stories: Collection[str]) -> list[Aim]:
    """The same whatever other faults the campaign has, so that one wave can be repeated alone."""
    dice = random.Random(f"{seed} {fault}")
    aims = [
        _aim(name, write, fault, dice)
        for name, story in STORIES.items()
        for write in story.writes.split() or [""]
        if write not in FAULTS[fault][1] and name in _ONLY_IN.get(fault, STORIES)
    ]
    dice.shuffle(aims)
    # There is one upgrade in a wave, so a run that began after it would meet no fault.
    return [aim for aim in aims if aim.story in stories][: AT_ONCE if fault == "upgrade" else None]


def can_hit(fault: str, stories: Collection[str]) -> bool:
    return any(aim.write for aim in wave(0, fault, stories))


def waves(seed: int, faults: Collection[str], stories: Collection[str]) -> Iterator[tuple[int, str, list[Aim]]]:
    """Each fault once with this seed, then each with the next, for ever."""
    for number in count(seed):
        for fault in faults:
            yield number, fault, wave(number, fault, stories)
