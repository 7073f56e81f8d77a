"""Every write meets the gate twice, before and after its effect, and waits there while its fault is done."""

import asyncio
import concurrent.futures
import math
import random
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

from tests.chaos.plan import AFTER, BEFORE, Aim
from tests.chaos.stories.subject import Subject, files_on

# What a server does with a write. None is "carry on", and a number is a status to answer with.
DROP, TWICE, AGAIN = "drop", "reply twice", "deliver again"
_REPEATED = ("403", "429", "5xx-before")


@dataclass(eq=False)
class Case:
    name: str
    aim: Aim
    subject: Subject
    armed: bool = False
    tried: dict[str, float] = field(default_factory=dict)
    """When each write first reached the gate."""
    hit_at: float | None = None
    overridden: bool = False
    cut_short: bool = False
    run_ids: set[str] = field(default_factory=set)
    """As they were given out. The release names some runs otherwise."""
    files_seen: list[tuple[float, dict[str, bytes]]] = field(default_factory=list)
    alerted_at: float = math.inf
    acknowledged_at: float = math.inf
    forced_at: float = math.inf
    waived_at: float = math.inf

    def __post_init__(self):
        self.dice = random.Random(self.aim.luck)
        self.shots = self.dice.randint(1, 3) if self.aim.fault in _REPEATED else 1


class Gate:
    def __init__(self):
        self.inflict = None
        self.errors = []
        self._loop, self._lock, self._cases = asyncio.get_running_loop(), threading.Lock(), {}

    def watch(self, case):
        self._cases |= dict.fromkeys((case.name, *case.subject.aliases), case)

    def case_of(self, name):
        return self._cases.get(name)

    def meet(self, name, write, side):
        """Called in a server's thread."""
        if (case := self.case_of(name)) is None or not case.armed:
            return None
        if side == BEFORE:
            case.tried.setdefault(write, time.time())
        if side == BEFORE and write in ("uncordon", "resume") and case.subject.files:
            with suppress(FileNotFoundError):  # it is being wiped
                case.files_seen.append((time.time(), files_on(case.subject.vm)))
        if (write, side) == ("evict", AFTER) and case.subject.on_eviction:
            case.subject.on_eviction()
        with self._lock:
            if (write, side) != (case.aim.write, case.aim.side) or not case.shots:
                return None
            case.shots -= 1
        try:
            return asyncio.run_coroutine_threadsafe(self.inflict(case), self._loop).result()
        except concurrent.futures.CancelledError:
            return DROP
        except Exception as error:  # raised when the wave ends; here it would pass for a lost reply
            self.errors.append(error)
            return DROP
