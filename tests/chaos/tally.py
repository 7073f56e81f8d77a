"""The campaign's figures: those of one wave, their sum, and the log that keeps them between sittings."""

import hashlib
import json
import subprocess
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from tests.chaos.stories import STORIES

_ADDED = ("runs", "faulted", "hit_at_their_write", "executions", "retries")
_COUNTED = ("by_runbook", "by_story", "by_fault", "acts", "endings")
_CODE = (
    *("activities", "fleetmend", "workers", "workflows", "constraints.txt"),
    *("tests/chaos/*.py", "tests/cloud_limits.py", ":!tests/chaos/test_*"),
)


def figures_of(verdict, *, command, seconds):
    played = verdict.played
    faulted = [run for run in played if run.faulted]
    executions = [execution for run in played for execution in run.machine.executions]
    return {
        "command": command,
        "runs": len(played),
        "faulted": len(faulted),
        "hit_at_their_write": sum(run.aimed_hit for run in faulted),
        "executions": len(executions),
        "retries": sum(execution.is_a_retry for execution in executions),
        "by_runbook": Counter(STORIES[run.aim.story].model.runbook for run in faulted),
        "by_story": Counter(run.aim.story for run in faulted),
        "by_fault": Counter(run.aim.fault for run in faulted),
        "acts": Counter(act.kind for run in played for act in run.machine.acts),
        "endings": Counter(map(_ending, executions)),
        "longest_history": max((execution.events for execution in executions), default=0),
        "missed": {
            run.machine.name: [f"{_ending(each)}. {each.summary}" for each in run.machine.executions]
            for run in played
            if run.aim.write and not run.aimed_hit
        },
        "strikes": verdict.strikes,
        "peaks": verdict.peaks,
        "violations": [asdict(violation) | {"repeat": command} for violation in verdict.violations],
        "seconds": round(seconds),
    }


def total(waves):
    counted = {key: sum((Counter(wave[key]) for wave in waves), Counter()) for key in _COUNTED}
    return {
        **{key: sum(wave[key] for wave in waves) for key in _ADDED},
        **{key: dict(sorted(counts.items())) for key, counts in counted.items()},
        "longest_history": max((wave["longest_history"] for wave in waves), default=0),
        "waves": waves,
        "violations": [violation for wave in waves for violation in wave["violations"]],
    }


def _ending(execution):
    return "terminated or reset" if execution.cut_short else f"{execution.outcome}: {execution.reason}"


class WaveLog:
    """A line of JSON for each finished wave. Only the lines of this very code count."""

    def __init__(self, path, code):
        self._path, self._code = path, code
        text = path.read_text() if path.exists() else ""
        lines = map(json.loads, text.splitlines())
        self.waves = {line["command"]: line for line in lines if line["code"] == code}

    def add(self, wave):
        # Without the runs' summaries, which name temporary folders.
        line = {"code": self._code} | wave | {"missed": list(wave["missed"])}
        with self._path.open("a") as file:
            file.write(json.dumps(line) + "\n")


def this_code(root=Path(__file__).parents[2]):
    """A digest of the product and the campaign as they stand, so that a change to the docs or a test costs no wave."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *_CODE]
    paths = sorted(root / name for name in subprocess.check_output(listing, cwd=root, text=True).split("\0"))
    files = [(str(path.relative_to(root)), path.read_bytes()) for path in paths if path.is_file()]
    return hashlib.sha256(repr(files).encode()).hexdigest()[:16]
