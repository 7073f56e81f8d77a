"""How fast a workload runs, from the site's PromQL query or else from a person."""

from datetime import datetime

from temporalio import workflow

from fleetmend.activities.workloads import WorkloadActivities
from fleetmend.contracts.durations import spoken
from fleetmend.contracts.workload_requests import SlowWorkload
from fleetmend.contracts.workloads import SpeedQuery
from fleetmend.diagnosis.speed import Speed, SpeedChange, is_faster, judge_change, speed_of
from fleetmend.workflows.engine.approval import approved_if_needed
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import Diagnosed, NeedsHuman, Phase, Question, Refused, Stopped, call

_MOST_MEASUREMENTS = 30


class Throughput:
    def __init__(self, request: SlowWorkload) -> None:
        self._run, self._request = current_run(), request
        self._policy = self._run.policy.stragglers
        self._normal: Speed | None = None
        self._first: Speed | None = None
        self._last: Speed | None = None

    async def measure_before(self, slow_since: datetime) -> str:
        """What to add to the evidence. Refuses if there is nothing to compare with later."""
        if not self._policy.has_speed_query:
            return ""
        first, normal = await self._read_running(), await self._read(slow_since)
        # If it was no faster then, that time says nothing of what is normal.
        self._normal = normal if normal and is_faster(first, normal, self._policy.least_gain) else None
        self._first = self._last = first
        self._run.display.details["speed"] = {"normal": self._normal and self._normal.shown, "before": first.shown}
        return f" Its speed is {first.shown:g}" + (f", and was {self._normal.shown:g}." if self._normal else ".")

    async def take_baseline(self) -> None:
        """Again, just before a move: what has changed while the run waited is not the move's doing."""
        if self._last is None:
            return
        earlier, self._last = self._last, await self._read_running()
        if is_faster(earlier, self._last, self._policy.least_gain):
            summary = f"Speed went from {earlier.shown:g} to {self._last.shown:g} by itself, while the run waited."
            raise Diagnosed("recovered_by_itself", summary, "Run this again if it slows down again.")

    async def measure_after(self, moved: str) -> SpeedChange:
        first, before, gain = self._first, self._last, self._policy.least_gain
        if first is None or before is None:
            return await self._ask(moved)
        after = self._last = await self._read_settled(moved, before)
        self._run.display.details["speed"]["after"] = after.shown
        return judge_change(moved, (first, before, after), self._normal, gain)

    async def _read_settled(self, moved: str, before: Speed) -> Speed:
        run, policy = self._run, self._policy
        settling, pause = policy.settle + policy.window, max(policy.window, policy.resume / _MOST_MEASUREMENTS)
        deadline, settled = workflow.now() + settling + policy.resume, True
        run.display.show(Phase.MEASURING, f"The work has left {moved}. Letting it settle; it ran at {before.shown:g}.")
        while True:
            await run.unless_cancelled(workflow.sleep(settling if settled else pause, summary="Let the workload run"))
            after = await self._read(workflow.now())
            if after is not None and settled:
                return after
            # One that has resumed late is given its time to settle too.
            settled = after is not None
            if after is None and workflow.now() > deadline:
                summary = f"The workload shows no speed {spoken(policy.resume)} after it left {moved}."
                next_step = "See whether it has resumed and has nodes to run on, and whether its metric still comes."
                raise NeedsHuman("workload_not_resumed", f"{summary} Nothing is proved.", next_step)
            if after is None:
                run.display.show(Phase.MEASURING, f"Waiting for the workload to run again without {moved}.")

    async def _read_running(self) -> Speed:
        if (speed := await self._read(workflow.now())) is None:
            summary = f"The query shows no running job over the last {spoken(self._policy.window)}."
            next_step = "Check the query and that the job runs. Without the query, a person is asked instead."
            raise Refused("no_speed_data", summary, next_step)
        return speed

    async def _ask(self, moved: str) -> SpeedChange:
        action = f"Is the workload back to its normal speed without {moved}? Approve for yes, and reject for no."
        risk = f"A yes has {moved} reported as faulty. A no looks for more suspects, and then gives the nodes back."
        try:
            await approved_if_needed(Question(action, f"the workload on {self._request.subject}", risk, always=True))
        except Stopped as answer:
            if answer.reason != "rejected":
                raise
        last = self._run.gates.answers[-1]
        said = "is back to normal" if last.approved else "is still slow"
        return SpeedChange(last.approved, last.approved, f"{last.by} says that without {moved} the workload {said}.")

    async def _read(self, end: datetime) -> Speed | None:
        policy, variables = self._policy, self._request.variables
        query = SpeedQuery(pool=self._run.policy.pool, variables=variables, start=end - policy.window, end=end)
        samples = await call(WorkloadActivities.read_speed, query, "Measure the workload's speed")
        return speed_of(samples, lower_is_better=policy.lower_is_better)
