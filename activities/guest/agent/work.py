"""What a running job has at hand: its progress, its notes for a successor, and its threads."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from fleetmend.activities.guest.agent.failure import blame
from fleetmend.activities.guest.agent.tree import Entry

_THREADS = 16


class _Abandoned(Exception):
    """Another thread has failed."""


class Journal:
    """Facts about finished files, by path. Losing its tail only costs copying those files again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._notes: dict[str, dict[str, Any]] = {}
        with suppress(FileNotFoundError), path.open("rb") as lines:
            for line in lines:
                with suppress(ValueError):
                    name, note = json.loads(line)
                    self._notes[name] = note

    def names(self) -> set[str]:
        return set(self._notes)

    def get(self, name: str) -> dict[str, Any]:
        return self._notes.get(name, {})

    def put(self, name: str, note: dict[str, Any]) -> None:
        with self._lock, blame("state_unusable", f"write {self._path}"), self._path.open("a") as file:
            # The newline comes first, to close a line that a kill has torn.
            file.write("\n" + json.dumps([name, note]))
            self._notes[name] = note

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)


class Work:
    def __init__(self, folder: Path, operation: str) -> None:
        self.folder = folder
        self.journal = Journal(folder / f"{operation}.journal")
        self.evidence: list[str] = []
        """Files whose presence shows that the job's result still holds, however late it is collected."""
        self._lock = threading.Lock()
        self._failed = threading.Event()
        self.begin("scanning")

    def begin(self, step: str, total: int = 0, done: int = 0) -> None:
        with self._lock:
            self._step, self._total, self._done = step, total, done

    def advance(self, size: int) -> None:
        if self._failed.is_set():
            raise _Abandoned
        with self._lock:
            self._done += size

    def progress(self) -> dict[str, object]:
        with self._lock:
            done = min(self._done, self._total)
            return {"step": self._step, "bytes_done": done, "bytes_total": self._total}

    def each(self, entries: Iterable[Entry], action: Callable[[Entry], None]) -> None:
        """In parallel, largest first so that no giant is left for last. The first error ends them all."""
        queue = sorted(entries, key=lambda entry: entry.size)

        def drain() -> None:
            try:
                while not self._failed.is_set():
                    with self._lock:
                        if not queue:
                            return
                        entry = queue.pop()
                    action(entry)
            except _Abandoned:
                pass
            except BaseException:
                self._failed.set()
                raise

        with ThreadPoolExecutor(_THREADS) as pool:
            threads = [pool.submit(drain) for _ in range(min(_THREADS, len(queue)))]
        for thread in threads:
            thread.result()


def total_size(entries: Iterable[Entry]) -> int:
    return sum(entry.size for entry in entries)
