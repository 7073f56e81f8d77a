"""The campaign's figures."""

from collections import Counter
from dataclasses import asdict

from tests.chaos.stories import STORIES


class Tally:
    def __init__(self):
        self.waves, self.violations, self._played = [], [], []

    @property
    def faulted(self):
        return sum(run.faulted for run in self._played)

    def add(self, verdict, *, repeat, seconds):
        self._played += verdict.played
        self.violations += [asdict(violation) | {"repeat": repeat} for violation in verdict.violations]
        self.waves.append(
            {
                "command": repeat,
                "runs": len(verdict.played),
                "faulted": sum(run.faulted for run in verdict.played),
                "missed": {
                    run.machine.name: [f"{_ending(each)}. {each.summary}" for each in run.machine.executions]
                    for run in verdict.played
                    if run.aim.write and not run.aimed_hit
                },
                "strikes": verdict.strikes,
                "peaks": verdict.peaks,
                "violations": len(verdict.violations),
                "seconds": round(seconds),
            }
        )

    def figures(self):
        faulted = [run for run in self._played if run.faulted]
        executions = [execution for run in self._played for execution in run.machine.executions]
        return {
            "runs": len(self._played),
            "faulted": len(faulted),
            "hit_at_their_write": sum(run.aimed_hit for run in faulted),
            "by_runbook": _counted(STORIES[run.aim.story].model.runbook for run in faulted),
            "by_fault": _counted(run.aim.fault for run in faulted),
            "acts": _counted(act.kind for run in self._played for act in run.machine.acts),
            "executions": len(executions),
            "endings": _counted(_ending(execution) for execution in executions),
            "longest_history": max((execution.events for execution in executions), default=0),
            "waves": self.waves,
            "violations": self.violations,
        }


def _ending(execution):
    return "terminated or reset" if execution.cut_short else f"{execution.outcome}: {execution.reason}"


def _counted(names):
    return dict(sorted(Counter(names).items()))
