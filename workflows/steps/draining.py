"""Emptying a node that is cordoned."""

import contextlib
from collections.abc import Iterator
from functools import partial

from temporalio import workflow

from fleetmend.activities.schedulers.activities import SchedulerActivities
from fleetmend.contracts.durations import spoken
from fleetmend.contracts.machines import Vm
from fleetmend.contracts.node_work import Draining, Marking
from fleetmend.contracts.nodes import MOST_WORKLOADS, DrainHow, DrainOrder, NodePhase, Workloads
from fleetmend.contracts.policy import EmptyDirs
from fleetmend.contracts.results import Phase
from fleetmend.contracts.text import some
from fleetmend.workflows.ends import CallFailed, NeedsHuman, Overdue
from fleetmend.workflows.state import current_run
from fleetmend.workflows.steps.calls import Pace, call, poll
from fleetmend.workflows.steps.empty_dirs import EmptyDirSaver
from fleetmend.workflows.steps.lease import Guarded, lease
from fleetmend.workflows.steps.marks import NOT_OURS, Marks, stopped_by
from fleetmend.workflows.steps.suspensions import how_to_free

_MOST_NAMED = 20


def describe_drain(node: str, work: Workloads, *, most_named: int = MOST_WORKLOADS) -> str:
    """For a plan, and for whoever approves it."""
    said = [_describe_removal(node, work, most_named), work.caveat]
    if work.to_suspend and current_run().policy.drain.how is DrainHow.EVICT:
        jobs = some(each.job for each in work.to_suspend)
        said.append(
            f"The end of job {jobs} would delete the VM, so it is only suspended, on all its nodes, until one of their "
            f"VMs stops. It stays suspended if the run ends with the node held. {how_to_free(work.to_suspend)}"
        )
    return " ".join(filter(None, said))


def _describe_removal(node: str, work: Workloads, most_named: int) -> str:
    policy = current_run().policy.drain
    if not work.total:
        return f"Drain node {node}, where nothing runs now."
    names = ", ".join(workload.name for workload in work.listed[:most_named])
    unnamed = work.total - len(work.listed[:most_named])
    names += f" and {unnamed} more" if unnamed else ""
    if policy.how is DrainHow.WAIT:
        return f"Wait for these to finish on {node}: {names}."
    text = f"Evict from {node}: {names}."
    if scratch := [workload.name for workload in work.listed if workload.scratch]:
        fate = {
            EmptyDirs.SAVE: "is saved first",
            EmptyDirs.DELETE: "is LOST",
            EmptyDirs.BLOCK: "would be lost, so the run stops there unless drain.empty_dirs says save or delete",
        }[policy.empty_dirs]
        text += f" The emptyDir data of {', '.join(scratch[:most_named])} {fate}."
    if waived := [workload.name for workload in work.listed if workload.gives_up_scratch]:
        text += f" The emptyDir data that is annotated safe-to-evict in {', '.join(waived[:most_named])} is LOST."
    if returning := [workload.name for workload in work.listed if workload.may_return]:
        text += (
            f" The cordon does not keep off {', '.join(returning[:most_named])}: a replacement that lands here stays."
        )
    if bare := [workload.name for workload in work.listed if workload.bare]:
        fate = "" if policy.bare else ", so the run stops there unless drain.bare is true"
        text += f" Nothing would run {', '.join(bare[:most_named])} again{fate}."
    held = [workload.held for workload in work.listed if workload.held]
    return text + (f" At present {'; '.join(held[:most_named])}." if held else "")


def would_stop(work: Workloads) -> bool:
    policy = current_run().policy.drain
    refused = (
        (w.bare and not policy.bare) or (bool(w.scratch) and policy.empty_dirs is EmptyDirs.BLOCK) for w in work.listed
    )
    return policy.how is DrainHow.EVICT and any(refused)


class Drain:
    def __init__(self, marks: Marks, vm: Vm | None = None, *, backs_up: bool = False) -> None:
        self._run = current_run()
        self._policy, self._waits = self._run.policy.drain, self._run.policy.waits
        self._vm, self._marks, self._backs_up = vm, marks, backs_up
        self._work = Workloads()
        self._empty_dirs = EmptyDirSaver(marks, vm)
        self._unconfirmed = 0

    async def describe(self) -> str:
        """Lists afresh: more may have landed between the plan and the cordon."""
        claim = self._marks.claim
        self._work = await call(SchedulerActivities.list_workloads, claim, f"List what runs on {claim.node}")
        return describe_drain(claim.node, self._work, most_named=_MOST_NAMED)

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
            listed = self._work.listed
            record = {"evicted": [workload.name for workload in listed]}
            deletes = self._policy.empty_dirs is EmptyDirs.DELETE
            if (lost := [w.name for w in listed if w.gives_up_scratch or (deletes and w.scratch)]) or deletes:
                record["empty_dirs_given_up"] = lost
            with self._explaining():
                await self._empty_dirs.through(partial(self._empty, f"Draining {self._marks.claim.node}", evict=True))
            if self._marks.suspended:
                record["suspended"] = [each.job for each in self._marks.suspended]
            self._run.board.details["drain"] = self._run.board.details.get("drain", {}) | record

    async def is_empty(self) -> bool:
        with self._explaining():
            claim = self._marks.claim
            left = await call(SchedulerActivities.count_workloads, claim, "Check that the node is still empty")
        return left <= self._unconfirmed

    async def vm_may_stop(self, guarded: Guarded) -> bool:
        """Its end ends its suspended Slurm jobs, and with them their other VMs. False calls for another round."""
        if not self._marks.suspended or not workflow.patched("wait-for-the-jobs-other-nodes"):
            return True
        claim, limit = self._marks.claim, self._waits.backup
        marking = Marking(claim=claim, phase=NodePhase.DRAINING, lease=lease(turn=True, hold=claim.hold_id))
        with self._explaining():
            shared = await call(SchedulerActivities.declare_ready, marking, f"Note that {claim.node} is ready")
        if not shared.behind:
            # A job that was requeued may have written more as it ended.
            return shared.suspended == self._marks.suspended
        await guarded.give_back_turn()  # the others need one to get as far
        doing = f"Waiting until the runs on {some(shared.behind)}, which share its job, are ready too"
        self._run.board.show(Phase.DRAINING, f"{doing}, for up to {spoken(limit)}.")
        try:
            with self._explaining():
                looking = poll(SchedulerActivities.await_other_nodes, claim, doing, limit, pace=Pace.WATCHFUL)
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
            lease=lease(turn=True, hold=order.claim.hold_id),
            dead_kubelet=self._waits.dead_kubelet,
            past_dead_kubelet=policy.past_dead_kubelet,
            has_local_ssd=bool(self._vm and self._vm.local_ssds),
            backs_up=self._backs_up,
        )
        self._run.board.show(Phase.DRAINING, f"{doing}, for up to {spoken(limit)}.")
        try:
            pace = Pace.BRISK if evict else Pace.EASY
            looking = poll(SchedulerActivities.drain_node, draining, doing, limit, pace=pace)
            state = await self._run.unless_cancelled(looking)
        except Overdue:
            state = await call(SchedulerActivities.last_drain_look, draining, "Find out what holds the drain")
            if state.obstacles:
                first, causes = state.obstacles[0], "; ".join(obstacle.summary for obstacle in state.obstacles)
                raise CallFailed(first.reason, f"after {spoken(limit)}, {causes}", first.fix) from None
        self._marks.suspended = state.suspended
        if state.returned:
            self._run.board.notes.append(
                f"In spite of the cordon, {some(state.returned)} came back in place of what was evicted, and was left."
            )
        if state.remaining:
            self._unconfirmed = state.remaining
            self._run.board.notes.append(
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
