"""Reading whole SuperPoDs, and giving each faulty node a run of its own."""

from collections.abc import Sequence

from fleetmend.activities.ascend.activities import PingmeshActivities
from fleetmend.contracts.alerts import Disposition
from fleetmend.contracts.pingmesh import FaultKind
from fleetmend.contracts.pingmesh_runs import PingmeshFault, SuperPod, Sweep
from fleetmend.contracts.text import counted, some
from fleetmend.diagnosis.pingmesh.acting import confirmed, named
from fleetmend.workflows.engine.children import MOST_NEW_RUNS, start_child
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import CallFailed, Refused, call
from fleetmend.workflows.runbooks.pingmesh.results import (
    evidence_of,
    held_for_people,
    missing_prerequisites,
    tell_of_troubles,
)

_MOST_SHOWN = 200


class Sweeping:
    def __init__(self, super_pods: Sequence[SuperPod], *, again: bool) -> None:
        self._run, self._super_pods, self._again = current_run(), super_pods, again
        self._swept: dict[SuperPod, Sweep] = {}
        self._unread: list[str] = []
        self._missing = ""
        self._runs: list[dict[str, object]] = []
        self.to_run: list[str] = []

    async def read(self) -> None:
        if not self._super_pods:
            summary = f"Pool {self._run.policy.pool} has no node of an Atlas 900 A3 SuperPoD."
            raise Refused("not_found", summary, "`fleetmend pingmesh check` says what its nodes are.")
        failures = []
        for super_pod in self._super_pods:
            try:
                sweep = await call(
                    PingmeshActivities.sweep_super_pod, super_pod, f"Read the results of {super_pod.name}"
                )
            except CallFailed as failure:
                failures.append(failure)
                self._unread.append(f"{super_pod.name} was not read: {failure.summary}")
                continue
            self._swept[super_pod] = sweep
            if not (sweep.measured or self._missing):
                self._missing = await missing_prerequisites(super_pod)
        if not self._swept:
            raise failures[0]
        sweeps = self._swept.values()
        held = await held_for_people()
        self._held = [] if self._again else [node for sweep in sweeps for node in sweep.to_run if node in held]
        self._dismissed = [node for sweep in sweeps for node in sweep.dismissed]
        self.to_run = [node for sweep in sweeps for node in sweep.to_run if node not in self._held]
        if self._again:
            self.to_run, self._dismissed = [*dict.fromkeys(self.to_run + self._dismissed)], []
        self._findings = [finding for sweep in sweeps for finding in sweep.findings]
        self._gaps = [*dict.fromkeys([*self._unread, *(gap for sweep in sweeps for gap in sweep.not_measured)])]
        self._isolated = {node: npus for sweep in sweeps for node, npus in sweep.isolated.items()}
        self._run.display.details |= {
            "findings": self._findings[:_MOST_SHOWN],
            "not_measured": self._gaps[:_MOST_SHOWN],
            "held": self._held,
            "dismissed": self._dismissed,
            "isolated": self._isolated,
        }

    async def act(self) -> None:
        run, started = self._run, 0
        for super_pod, sweep in self._swept.items():
            await tell_of_troubles(super_pod, sweep.findings, sweep.measured, sweep.clean)
        run.display.details["runs"] = self._runs
        run_ids = {node: run_id for sweep in self._swept.values() for node, run_id in sweep.run_ids.items()}
        for node in self.to_run:
            run.stop_if_cancelled()
            if started == MOST_NEW_RUNS:
                break
            request = PingmeshFault(target=node, pool=run.policy.pool, mode=run.requested_mode, again=self._again)
            run_id = run_ids.get(node) or request.id_in(None)  # as an earlier release's reading has it
            child = await start_child(request, {}, run_id=run_id)
            started += child is not None
            self._runs.append({"node": node, "run_id": run_id, "started": child is not None})

    def ending(self) -> tuple[str, str, str]:
        """The reason, the summary and the next step."""
        measured = sum(len(sweep.measured) for sweep in self._swept.values())
        read = f"{counted(measured, 'node')} in {counted(len(self._swept), 'SuperPoD')} had fresh results."
        gaps = " ".join(self._gaps[:3])
        if shared := confirmed(self._findings, [FaultKind.SHARED_FABRIC]):
            return Disposition.SHARED_FAULT, f"{evidence_of(shared)} Nothing was isolated there.", shared[0].next_step
        if self._findings or self.to_run:
            summary = " ".join([read, evidence_of(self._findings), *self._standing()])
            return "findings", summary, self._missing or self._next_step()
        if self._unread or not measured:
            return "not_measured", f"{read} {gaps}", self._missing or "See `fleetmend pingmesh check`."
        return "healthy", f"{read} No fault shows. {gaps}".strip(), ""

    def _standing(self) -> list[str]:
        isolated = [f"{node} {named(npus)}" for node, npus in self._isolated.items()]
        groups = {"Isolated": isolated, "Held for a person": self._held, "Left in service by a person": self._dismissed}
        return [f"{label}: {some(names)}." for label, names in groups.items() if names]

    def _next_step(self) -> str:
        if self._runs:
            return f"Each node has a run of its own: {some(str(entry['run_id']) for entry in self._runs)}."
        if self._held or self._dismissed:
            return "With --again, such nodes get a new run. `fleetmend release NODE` gives a repaired one back."
        return next((finding.next_step for finding in self._findings), "")
