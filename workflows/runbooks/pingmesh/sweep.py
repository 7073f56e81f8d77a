"""Reading whole SuperPoDs, and giving each faulty node a run of its own."""

from collections.abc import Sequence

from fleetmend.activities.ascend.activities import PingmeshActivities
from fleetmend.contracts.pingmesh_runs import PingmeshFault, SuperPod
from fleetmend.diagnosis.pingmesh.wording import SweepFindings
from fleetmend.workflows.engine.children import MOST_NEW_RUNS, start_child
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import CallFailed, Refused, call
from fleetmend.workflows.runbooks.pingmesh.results import held_for_people, missing_prerequisites, tell_of_troubles


class Sweeping(SweepFindings):
    def __init__(self, super_pods: Sequence[SuperPod], *, again: bool) -> None:
        super().__init__()
        self._run, self._super_pods, self._again = current_run(), super_pods, again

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
                self.unread.append(f"{super_pod.name} was not read: {failure.summary}")
                continue
            self.swept[super_pod] = sweep
            if not (sweep.measured or self.missing):
                self.missing = await missing_prerequisites(super_pod)
        if not self.swept:
            raise failures[0]
        self.sum_up(await held_for_people(), again=self._again)
        self._run.display.details |= self.details()

    async def act(self) -> None:
        run, started = self._run, 0
        for super_pod, sweep in self.swept.items():
            await tell_of_troubles(super_pod, sweep.findings, sweep.measured, sweep.clean)
        run.display.details["runs"] = self.runs
        run_ids = {node: run_id for sweep in self.swept.values() for node, run_id in sweep.run_ids.items()}
        for node in self.to_run:
            run.stop_if_cancelled()
            if started == MOST_NEW_RUNS:
                break
            request = PingmeshFault(target=node, pool=run.policy.pool, mode=run.requested_mode, again=self._again)
            run_id = run_ids.get(node) or request.id_in(None)  # as an earlier release's reading has it
            child = await start_child(request, {}, run_id=run_id)
            started += child is not None
            self.runs.append({"node": node, "run_id": run_id, "started": child is not None})
