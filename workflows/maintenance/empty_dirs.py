"""Saving the emptyDir volumes that an eviction destroys: they are copied once their pods have stopped."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime

from temporalio import workflow

from fleetmend.activities.guest.activities import GuestActivities
from fleetmend.activities.guest.agent.spec import SET_ASIDE
from fleetmend.activities.other_runs import find_set_aside
from fleetmend.activities.schedulers.activities import SchedulerActivities
from fleetmend.contracts.backups import BackupSpec, GuestJob
from fleetmend.contracts.durations import spoken
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.node_work import SavedVolumes
from fleetmend.contracts.nodes import Workload
from fleetmend.contracts.policy import EmptyDirs
from fleetmend.contracts.results import Phase
from fleetmend.contracts.text import some
from fleetmend.workflows.engine.calls import Activity, call
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallFailed, End, NeedsHuman
from fleetmend.workflows.maintenance.checkpoints import Checkpoints
from fleetmend.workflows.maintenance.guest import backup_spec, guest_job, wait_for_guest
from fleetmend.workflows.maintenance.marks import Marks

_AFTER_EVICTION = "empty-dirs-after-eviction"
_LEFT_ASIDE = "empty-dirs-left-aside"


class EmptyDirSaver:
    def __init__(self, marks: Marks, checkpoints: Checkpoints, vm: Machine | None) -> None:
        self._run, self._marks, self._checkpoints, self._machine = current_run(), marks, checkpoints, vm
        self._left: str | None = None
        """The folder of those that an earlier execution set aside, and did not get to save."""
        self.owners: list[Workload] = []
        """The pods whose volumes are taken care of, and which may so be evicted."""
        self._checked_at = workflow.now()
        self._saves = 0

    @property
    def _vm(self) -> Machine:
        assert self._machine is not None
        return self._machine

    async def check(self) -> None:
        """That they can be saved."""
        if not (owners := await self._list()):
            return
        if self._machine is None or self._run.policy.backup.destination is None:
            node = self._marks.claim.node
            summary = f"{node} was not drained: drain.empty_dirs is save, but no backup destination is set."
            raise NeedsHuman(
                "backup_not_configured", summary, "Set the pool's backup.destination, then run this again."
            )
        spec = self._spec([path for owner in owners for path in owner.scratch])
        self._run.display.show(Phase.BACKING_UP, f"Checking that emptyDir volumes can be saved to {spec.location}.")
        if workflow.patched(_AFTER_EVICTION):
            await wait_for_guest(GuestActivities.survey, self._job(spec), "Try the volumes' destination")
        else:
            await wait_for_guest(GuestActivities.back_up, self._job(spec), "Save emptyDir volumes")
            self._record(spec)
        self.owners, self._checked_at = owners, workflow.now()

    async def through(self, evict: Callable[[], Awaitable[None]], *, before_an_erasure: bool) -> None:
        if self.owners and workflow.now() - self._checked_at > self._run.policy.waits.send_window:
            await self.check()
        if before_an_erasure and not self.owners and self._may_find_some_left:
            self._left = await call(find_set_aside, self._vm, "Look for emptyDir volumes that were never saved")
        if not (self.owners or self._left) or not workflow.patched(_AFTER_EVICTION):
            return await evict()
        self._note_unsaved(self._folder)
        try:
            kept = await self._move(GuestActivities.set_empty_dirs_aside, self.owners, "Keep the emptyDir volumes")
            await evict()
        except End:
            await self._after_a_failed_drain()
            raise
        if kept:
            await self._save(self.owners)
            with contextlib.suppress(CallFailed):
                await self._move(GuestActivities.clear_empty_dirs, (), "Remove the saved volumes from the node")
        self._note_unsaved("")
        return None

    @property
    def _may_find_some_left(self) -> bool:
        saves = self._run.policy.drain.empty_dirs is EmptyDirs.SAVE and self._run.policy.backup.destination
        return bool(saves) and self._machine is not None and workflow.patched(_LEFT_ASIDE)

    def _note_unsaved(self, folder: str) -> None:
        if workflow.patched(_LEFT_ASIDE):
            self._checkpoints.note_set_aside(self._vm, folder)

    async def _after_a_failed_drain(self) -> None:
        """Pods that stay get their volumes back. The others' are saved, and stay too: a pod may still be stopping."""
        try:
            if workflow.patched("outwait-lost-evictions") and await self._list():
                await self._outwait_evictions()
            staying = {pod.uid for pod in await self._list()}
            back = [pod for pod in self.owners if pod.uid in staying]
            if await self._move(GuestActivities.put_empty_dirs_back, back, "Put the emptyDir volumes back"):
                await self._save([pod for pod in self.owners if pod not in back])
                self._run.display.notes.append(f"They are also in {self._folder} on the node, for you to remove.")
            self._note_unsaved("")
        except CallFailed:
            self._run.display.notes.append(f"The pods' emptyDir volumes may be in {self._folder} on the node.")

    async def _outwait_evictions(self) -> None:
        """One whose reply was lost, or whose worker died, can still land, and would take a volume that is back."""
        wait = self._run.policy.waits.send_window
        doing = f"Waiting {spoken(wait)} for any late eviction, before the emptyDir volumes are put back."
        self._run.display.show(Phase.DRAINING, doing)
        await workflow.sleep(wait, summary="Wait for late evictions")

    async def _save(self, pods: Sequence[Workload]) -> None:
        # Named for this moment, so that after a Reset an earlier save does not pass for this one.
        spec = self._spec([self._folder], workflow.now())
        self._run.display.show(Phase.BACKING_UP, f"Saving the evicted pods' emptyDir volumes to {spec.location}.")
        try:
            job = self._job(spec)
            await wait_for_guest(GuestActivities.back_up, job, "Save emptyDir volumes", despite_cancel=True)
        except CallFailed as failure:
            summary = f"the evicted pods' emptyDir volumes are only in {self._folder} on the node. {failure.summary}"
            raise CallFailed(failure.reason, summary, f"{failure.next_step} Copy them from there first.") from None
        self._record(spec, [pod.name for pod in pods])
        await self._tell(pods, spec)

    async def rescue(self) -> None:
        """With no drain, since Google is about to stop the VM: as they stand, if the pool saves them at all."""
        if not workflow.patched("empty-dirs-with-no-drain"):
            return
        display, policy, pods, why = self._run.display, self._run.policy, [], "drain.empty_dirs is not save"
        try:
            pods = await self._list()
            if pods and policy.drain.empty_dirs is EmptyDirs.SAVE and policy.backup.destination:
                spec = self._spec([path for pod in pods for path in pod.scratch], workflow.now())
                await wait_for_guest(GuestActivities.back_up, self._job(spec), "Save emptyDir volumes")
                self._record(spec, [pod.name for pod in pods])
                await self._tell(pods, spec)
                return
        except CallFailed as failure:
            why = failure.summary.rstrip(".")
        display.details["drain"] = {"empty_dirs_given_up": (names := [pod.name for pod in pods])}
        display.notes.append(f"The emptyDir volumes of {some(names) or 'its pods'} were not saved: {why}.")

    async def _tell(self, pods: Sequence[Workload], spec: BackupSpec) -> None:
        message = (
            f"This pod is ended for a repair of node {self._marks.claim.node}. Its emptyDir volumes are saved in "
            f"{spec.location}. The cluster's operators can fetch them."
        )
        told = False
        with contextlib.suppress(CallFailed):
            saved = SavedVolumes(pool=self._run.policy.pool, pods=tuple(pods), message=message)
            told = await call(SchedulerActivities.tell_owners, saved, "Tell the pods' owners")
        if not (told and pods):
            self._run.display.notes.append("Tell their owners: no Event could be left in the pods' namespaces.")

    def _record(self, spec: BackupSpec, names: Sequence[str] = ()) -> None:
        display, self._saves = self._run.display, self._saves + 1
        display.details["drain"] = display.details.get("drain", {}) | {"empty_dirs_saved_to": spec.location}
        display.notes.append(f"The emptyDir volumes of {some(names) or 'the evicted pods'} are at {spec.location}.")

    async def _list(self) -> list[Workload]:
        # Afresh, since a pod that has gone has taken its volumes along.
        work = await call(SchedulerActivities.list_workloads, self._marks.claim, "List the emptyDir volumes")
        return [workload for workload in work.listed if workload.scratch]

    async def _move(self, move: Activity[bool], pods: Sequence[Workload], summary: str) -> bool:
        places = {
            path: f"{self._folder}/{pod.name.removeprefix('pod ').replace('/', '_')[:200]}_{pod.uid[:8]}/{name}"
            for pod in pods
            for path in pod.scratch
            for name in path.split("/")[-1:]
        }
        job = self._job(self._spec([self._kubelet_dir]), places=places)
        return await wait_for_guest(move, job, summary, despite_cancel=True)

    @property
    def _kubelet_dir(self) -> str:
        if self.owners or self._left is None:
            return self.owners[0].scratch[0].rpartition("/pods/")[0]
        return self._left.removesuffix(f"/{SET_ASIDE}")

    @property
    def _folder(self) -> str:
        return f"{self._kubelet_dir}/{SET_ASIDE}"

    def _job(self, spec: BackupSpec, **more: object) -> GuestJob:
        return guest_job(self._vm, self._marks.claim.node, spec, None, **more)

    def _spec(self, paths: Sequence[str], at: datetime | None = None) -> BackupSpec:
        # They lie on the boot disk as often as not, and are never restored: their pods are gone.
        only = {"paths": tuple(paths), "require_mount": False, "exclude": (), "local_ssds": 0}
        return backup_spec(self._vm, f"{self._saves + 1}-empty-dirs", at, **only)
