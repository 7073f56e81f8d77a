"""A verified backup to a directory, and its restore, beside `rclone copy` and `rclone check`."""

import contextlib
import filecmp
import json
import os
import random
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import slow_disk
from benchmarks.figures import BenchError, Figure, spread, times_faster
from benchmarks.peers import find_fuse, find_rclone
from benchmarks.stage import Bench
from fleetmend.activities.guest import wire
from fleetmend.activities.guest.base import request_for
from fleetmend.contracts.backups import BackupSpec
from fleetmend.simulator.guest import install_python

ADDED_SECONDS = 0.002
_IN_A_FOLDER = 500


@dataclass(frozen=True)
class Data:
    files: int
    size: int

    def write(self, top: Path) -> None:
        randomness = random.Random(0)
        for number in range(self.files):
            path = top / f"shard-{number // _IN_A_FOLDER:05}" / f"sample-{number:08}.bin"
            if number % _IN_A_FOLDER == 0:
                path.parent.mkdir(parents=True)
            with path.open("wb") as file:
                for done in range(0, self.size, 1 << 24):
                    file.write(randomness.randbytes(min(1 << 24, self.size - done)))


async def large(bench: Bench) -> Figure:
    return _compare(bench, Data(1, 1_000_000_000 if bench.quick else 3_000_000_000))


async def small(bench: Bench) -> Figure:
    return _compare(bench, Data(10_000 if bench.quick else 50_000, 20_000))


async def large_at_2ms(bench: Bench) -> Figure:
    return _compare(bench, Data(1, 300_000_000 if bench.quick else 1_000_000_000), slow=True)


async def small_at_2ms(bench: Bench) -> Figure:
    return _compare(bench, Data(1_000 if bench.quick else 5_000, 20_000), slow=True)


async def memory(bench: Bench) -> Figure:
    data = Data(20_000 if bench.quick else 1_000_000, 100)
    with _Disks(bench.root, data) as disks:
        peaks = {}
        for step in ("survey", "back_up", "check_source", "restore"):
            if step == "restore":
                shutil.rmtree(disks.source)
            began = time.monotonic()
            peaks[step] = (_peak_mb(disks.start(step)), time.monotonic() - began)
            disks.result(step)
        kept = sum(path.stat().st_size for path in _files(disks.root / "state"))
    notes = [f"{step} of {data.files:,} files: {peak:.0f} MB, {took:.0f} s" for step, (peak, took) in peaks.items()]
    notes.append(f"left in the guest's state folder: {kept / data.files:.0f} bytes a file")
    return Figure(max(peak for peak, _ in peaks.values()), notes)


class _Disks:
    def __init__(self, root: Path, data: Data) -> None:
        self.root, self._data = root, data
        self.source, self.backing = root / "ssd", root / "nfs"
        self.destination = self.backing
        self.within: Sequence[str] = ()
        """What a command starts with, to see `destination`."""

    def __enter__(self) -> "_Disks":
        self._data.write(self.source)
        self.backing.mkdir()
        install_python(self.root / "bin")
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.root)

    def start(self, operation: str) -> subprocess.Popen[bytes]:
        """The agent as a Job runs it, from Python's start."""
        to = str(self.destination)
        spec = BackupSpec(paths=(str(self.source),), location=f"{to}/vm/1", destination=to, require_mount=False)
        request = request_for(operation, spec, manifest_sha256=None, write=True, seconds=None)
        command = wire.foreground_command(request, str(self.root / "reply"))
        environment = {"PATH": f"{self.root}/bin:{os.environ['PATH']}", "XDG_STATE_HOME": str(self.root / "state")}
        return subprocess.Popen([*self.within, *command], env=environment, stdout=subprocess.DEVNULL)

    def result(self, operation: str) -> None:
        reply = json.loads((self.root / "reply").read_text())
        (self.root / "reply").unlink()
        found = reply.get("result", {})
        if found.get("files") != self._data.files and found.get("changed") != 0:
            raise BenchError(f"Our {operation} did not do the work: {reply}")

    def ours(self, operation: str) -> None:
        self.start(operation).wait()
        self.result(operation)

    def rclone(self, source: Path, target: Path) -> None:
        for verb in ("copy", "check"):
            command = [*self.within, str(find_rclone()), "--config", os.devnull, verb, str(source), str(target)]
            if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
                raise BenchError(f"rclone {verb} failed: {done.stderr[-1000:]}")

    def plain_copy(self) -> None:
        with _files(self.source)[0].open("rb") as source, (self.backing / "plain").open("wb") as copy:
            shutil.copyfileobj(source, copy, 1 << 22)
            os.fsync(copy.fileno())

    @contextlib.contextmanager
    def slowed(self) -> Iterator[None]:
        self.destination = self.root / "slow"
        self.destination.mkdir()
        words = [find_fuse(), slow_disk.__file__, self.backing, self.destination, ADDED_SECONDS]
        with subprocess.Popen(["unshare", "--mount", *map(str, words)]) as server:
            try:
                while str(self.destination) not in Path(f"/proc/{server.pid}/mountinfo").read_text():
                    if server.poll() is not None:
                        raise BenchError("The slow file system did not start. It needs root, and libfuse 2.")
                    time.sleep(0.05)
                self.within = ("nsenter", f"--target={server.pid}", "--mount")
                yield
            finally:
                server.kill()


def _compare(bench: Bench, data: Data, *, slow: bool = False) -> Figure:
    seconds: dict[str, list[float]] = {}
    with _Disks(bench.root, data) as disks, disks.slowed() if slow else contextlib.nullcontext():
        kept, copy = disks.root / "kept", disks.destination / "rclone"
        sides: dict[str, tuple[Callable[[], None], Callable[[], None]]] = {
            "fleetmend": (lambda: disks.ours("back_up"), lambda: disks.ours("restore")),
            "rclone": (lambda: disks.rclone(disks.source, copy), lambda: disks.rclone(copy, disks.source)),
        }
        for _ in range(1 if bench.quick else 3):
            for side, (back_up, restore) in sides.items():
                _cache(disks.source, wanted=True)
                seconds.setdefault(f"{side}, backup", []).append(_timed(back_up))
                disks.source.rename(kept)
                _cache(disks.backing, wanted=False)  # a restore is on a new boot
                seconds.setdefault(f"{side}, restore", []).append(_timed(restore))
                _require_the_same(kept, disks.source)
                for folder in (disks.source, disks.root / "state", *disks.backing.iterdir()):
                    shutil.rmtree(folder, ignore_errors=True)
                kept.rename(disks.source)
            if data.files == 1 and not slow:
                _cache(disks.source, wanted=True)
                seconds.setdefault("the disk: one flushed copy, unverified", []).append(_timed(disks.plain_copy))
                (disks.backing / "plain").unlink()
    restores = times_faster(seconds["fleetmend, restore"], seconds["rclone, restore"])
    notes = [f"{what}: {spread(each)}" for what, each in seconds.items()]
    notes.append(f"{data.files:,} x {data.size:,} bytes; our restore is {restores:.3g} times as fast")
    return Figure(times_faster(seconds["fleetmend, backup"], seconds["rclone, backup"]), notes)


def _timed(step: Callable[[], None]) -> float:
    os.sync()  # or it would pay for the writes of the step before
    began = time.monotonic()
    step()
    return time.monotonic() - began


def _files(top: Path) -> list[Path]:
    return sorted(path for path in top.rglob("*") if path.is_file())


def _cache(top: Path, *, wanted: bool) -> None:
    os.sync()
    for path in _files(top):
        with path.open("rb") as file:
            while wanted and file.read(1 << 24):
                pass
            if not wanted:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _require_the_same(source: Path, restored: Path) -> None:
    names = [str(path.relative_to(source)) for path in _files(source)]
    if filecmp.cmpfiles(source, restored, names, shallow=False)[0] != names:
        raise BenchError(f"The files in {restored} did not all come back.")


def _peak_mb(agent: subprocess.Popen[bytes]) -> float:
    """Of all its processes together, with each shared page counted once."""
    peak = 0
    while agent.poll() is None:
        with contextlib.suppress(OSError, IndexError):
            pids = [agent.pid, *Path(f"/proc/{agent.pid}/task/{agent.pid}/children").read_text().split()]
            rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
            peak = max(peak, sum(int(text.split("\nPss:")[1].split()[0]) for text in rollups))
        time.sleep(0.1)
    return peak * 1024 / 1e6
