"""Runs the things that take time, such as a repair, as generators on one thread that sleeps when idle."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta

from fleetmend.simulator.clock import Clock

Wait = Callable[[], float]
"""Gives the real seconds still to wait. It is asked again and again, so a switch can be changed midway."""
Steps = Iterator[Wait]

# Switches are plain attributes that announce no change, so an unfinished task looks at them this often.
LOOK_EVERY = 0.05


def until(condition: Callable[[], bool]) -> Wait:
    return lambda: 0 if condition() else math.inf


@dataclass(eq=False)
class _Task:
    owner: object
    steps: Steps
    wait: Wait = lambda: 0
    over: bool = False


class Timeline:
    def __init__(self, clock: Clock) -> None:
        self.lock = threading.RLock()
        """Guards the whole simulated world."""
        self.closed = threading.Event()
        self._clock = clock
        self._work = threading.Condition(self.lock)
        self._tasks: list[_Task] = []
        self._thread = threading.Thread(target=self._run, name="simulator-timeline", daemon=True)

    def open(self) -> None:
        self._thread.start()

    def close(self) -> None:
        with self.lock:
            self.closed.set()
            self._work.notify()
        self._thread.join()

    def after(self, duration: timedelta | Callable[[], timedelta]) -> Wait:
        """A wait of that much simulated time from now."""
        began = time.monotonic()
        length = duration if callable(duration) else lambda: duration
        return lambda: began + self._clock.real(length()) - time.monotonic()

    def begin(self, owner: object, steps: Steps) -> None:
        with self.lock:
            self._tasks.append(_Task(owner, steps))
            self._work.notify()

    def cancel(self, owner: object) -> None:
        for task in self._tasks:
            if task.owner is owner:
                task.over = True

    def _run(self) -> None:
        with self.lock:
            while not self.closed.is_set():
                waits = [self._advance(task) for task in list(self._tasks)]
                self._tasks = [task for task in self._tasks if not task.over]
                self._work.wait(min([*waits, LOOK_EVERY]) if self._tasks else None)

    @staticmethod
    def _advance(task: _Task) -> float:
        while not task.over:
            if (remaining := task.wait()) > 0:
                return remaining
            if (wait := next(task.steps, None)) is None:
                task.over = True
            else:
                task.wait = wait
        return 0
