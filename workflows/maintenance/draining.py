"""Emptying a node that is cordoned."""

import contextlib
from collections.abc import Iterator
from functools import partial

from temporalio import workflow

from fleetmend.activities.schedulers.activities import SchedulerActivities
from fleetmend.contracts.durations import spoken
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.node_work import Draining, Marking
from fleetmend.contracts.nodes import DrainHow, DrainOrder, NodePhase, Workloads
from fleetmend.contracts.policy import EmptyDirs
from fleetmend.contracts.results import Phase
from fleetmend.contracts.text import some
from fleetmend.diagnosis.drain_plan import describe_drain, what_is_evicted
from fleetmend.workflows.engine.calls import PollRate, call, poll
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallFailed, NeedsHuman, Overdue
from fleetmend.workflows.maintenance.checkpoints import Checkpoints
from fleetmend.workflows.maintenance.empty_dirs import EmptyDirSaver
from fleetmend.workflows.maintenance.marks import NOT_OURS, Marks, stopped_by

_MOST_NAMED = 20


class Drain:
    def __init__(self, marks: Marks, checkpoints: Checkpoints, vm: Machine | None = None) -> None:
        self._run = current_run()
        self._policy, self._waits = self._run.policy.drain, self._run.policy.waits
        self._vm, self._marks = vm, marks
        self.backs_up = False
        """Whether a backup follows, and then `vm_may_stop`."""
        self.past_dead_kubelet = self._policy.past_dead_kubelet
        self._work = Workloads()
        self._empty_dirs = EmptyDirSaver(marks, checkpoints, vm)
        self._unconfirmed = 0

    async def describe(self) -> str:
        """Lists afresh: more may have landed between the plan and the cordon."""
        claim = self._marks.claim
        self._work = await call(
            SchedulerActivities.list_workloads, claim, f"List what runs on {claim.node}", nearby=True
        )
        return describe_drain(claim.node, self._work, self._policy, most_named=_MOST_NAMED)

    async def prepare(self) -> None:
        """All that needs no turn: waiting for jobs to finish, or checking that what eviction destroys can be saved."""
        if self._policy.how is DrainHow.WAIT:
            with self._explaining():
                await self._empty(f"Waiting for the jobs on {self._marks.claim.node} to finish", evict=False)
        elif self._policy.empty_dirs is EmptyDirs.SAVE and not self._empty_dirs.owners:
            with self._explaining():
                await self._empty_dirs.check()

    async def evict(self) -> None:
        if self._policy.how is DrainHow.EVICT:
            record = what_is_evicted(self._work, self._policy)
            with self._explaining():
                evict = partial(self._empty, f"Draining {self._marks.claim.node}", evict=True)
                await self._empty_dirs.through(evict, before_an_erasure=self.backs_up)
            if self._marks.suspended:
                record["suspended"] = [each.job for each in self._marks.suspended]
            self._run.display.details["drain"] = self._run.display.details.get("drain", {}) | record

    async def is_empty(self) -> bool:
        with self._explaining():
            claim = self._marks.claim
            left = await call(SchedulerActivities.count_workloads, claim, "Check that the node is still empty")
        return left <= self._unconfirmed

    async def vm_may_stop(self) -> bool:
        """Its end ends its suspended Slurm jobs, and with them their other VMs. False calls for another round."""
        if not self._marks.suspended or not workflow.patched("wait-for-the-jobs-other-nodes"):
            return True
        claim, limit = self._marks.claim, self._waits.backup
        marking = Marking(claim=claim, phase=NodePhase.DRAINING, lease=self._marks.hold.lease(turn=True))
        with self._explaining():
            shared = await call(SchedulerActivities.declare_ready, marking, f"Note that {claim.node} is ready")
        if not shared.behind:
            # A job that was requeued may have written more as it ended.
            return shared.suspended == self._marks.suspended
        await self._marks.hold.give_back_turn()  # the others need one to get as far
        doing = f"Waiting until the runs on {some(shared.behind)}, which share its job, are ready too"
        self._run.display.show(Phase.DRAINING, f"{doing}, for up to {spoken(limit)}.")
        try:
            with self._explaining():
                looking = poll(SchedulerActivities.await_other_nodes, claim, doing, limit, pace=PollRate.STEADY)
                await self._run.unless_cancelled(looking)
        except Overdue as overdue:
            raise NeedsHuman(
                "job_shared",
                f"Nothing was sent for {claim.node}, since Slurm would then delete the job's other VMs: after "
                f"{spoken(limit)}, {overdue.summary}.",
                "Approve or repeat the runs on those nodes, or release them to give up their VMs. Then run this again.",
            ) from None
        return False

    async def _empty(self, doing: str, *, evict: bool) -> None:
        policy, limit = self._policy, self._waits.drain if evict else self._waits.jobs
        order = DrainOrder(
            claim=self._marks.claim,
            evict=evict,
            bare=policy.bare,
            any_scratch=policy.empty_dirs is EmptyDirs.DELETE,
            saved=tuple(pod.uid for pod in self._empty_dirs.owners),
        )
        draining = Draining(
            order=order,
            lease=self._marks.hold.lease(turn=True),
            dead_kubelet=self._waits.dead_kubelet,
            past_dead_kubelet=self.past_dead_kubelet,
            has_local_ssd=bool(self._vm and self._vm.local_ssds),
            backs_up=self.backs_up,
        )
        self._run.display.show(Phase.DRAINING, f"{doing}, for up to {spoken(limit)}.")
        try:
            pace = PollRate.FAST if evict else PollRate.SLOWING
            looking = poll(SchedulerActivities.drain_node, draining, doing, limit, pace=pace)
            state = await self._run.unless_cancelled(looking)
        except Overdue:
            state = await call(SchedulerActivities.last_drain_look, draining, "Find out what holds the drain")
            if state.obstacles:
                first, causes = state.obstacles[0], "; ".join(obstacle.summary for obstacle in state.obstacles)
                raise CallFailed(first.reason, f"after {spoken(limit)}, {causes}", first.fix) from None
        self._marks.suspended = state.suspended
        if state.returned:
            self._run.display.notes.append(
                f"In spite of the cordon, {some(state.returned)} came back in place of what was evicted, and was left."
            )
        if state.remaining:
            self._unconfirmed = state.remaining
            self._run.display.notes.append(
                f"The node's kubelet was dead, so {state.remaining} evictions went unconfirmed."
            )

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except CallFailed as failure:
            if failure.reason in NOT_OURS:
                raise stopped_by(failure.reason, failure.summary) from None
            name = self._vm.name if self._vm else self._marks.claim.node
            summary = f"{name} was not drained, so nothing more was done to it: {failure.summary.rstrip('.')}."
            raise CallFailed(failure.reason, summary, failure.next_step) from None
