"""Looking inside a machine. A probe that cannot be had stops nothing, unless an earlier one could."""

import contextlib

from fleetmend.activities.guest.gpus import GpuActivities
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.probes import Expected, Probe, Probing
from fleetmend.contracts.results import Phase
from fleetmend.diagnosis.gpus.display import probe_details
from fleetmend.diagnosis.gpus.findings import Reading, expected_of, judge_probe, listed, same_gpus
from fleetmend.workflows.engine.calls import PollRate, poll
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallFailed, NeedsHuman, Overdue
from fleetmend.workflows.maintenance.guest import new_check_id

NO_ACCESS = "the pool has no guest access configured"
GIVE_ACCESS = "Set the pool's backup.ssh or kubernetes, or add --ssh-host."


async def probe(
    vm: Machine, node: str | None, *, coming_up_to: Expected | None = None, old_boot: str | None = None
) -> Probe:
    """Raises CallFailed. A machine that is `coming_up_to` something is given the time to, and then taken as it is."""
    policy = current_run().policy
    waits, summary = policy.waits, f"Probe {vm.name}"
    job = Probing(
        pool=policy.pool,
        vm=vm,
        node=node,
        check_id=new_check_id(),
        patience=waits.guest if coming_up_to else waits.request,
        seconds=waits.probe.total_seconds(),
    )
    if coming_up_to is not None:
        with contextlib.suppress(Overdue):
            starting = job.model_copy(update={"coming_up_to": coming_up_to, "old_boot_id": old_boot})
            return await poll(GpuActivities.probe_machine, starting, summary, waits.guest, pace=PollRate.FAST)
    limit = waits.guest + 4 * waits.probe  # a Job's image may have to be pulled first
    try:
        return await poll(GpuActivities.probe_machine, job, summary, limit, pace=PollRate.FAST)
    except Overdue as late:
        raise CallFailed("guest_overdue", f"The probe did not end ({late.summary}).") from None


class Checkup:
    """What one run has seen inside one machine."""

    def __init__(self, node: str | None) -> None:
        self._run, self._node = current_run(), node
        self._first_of: Machine | None = None
        self._first: Probe | None = None
        self._boot_before: str | None = None
        self.answered = False
        """After a rung."""
        self.latest: Probe | None = None
        self.health: Reading | None = None
        """By the first look, and then by each after a rung. None unless the guest answered, and has nvidia-smi."""
        self.failure: CallFailed | None = None
        """Why the first look saw nothing."""

    @property
    def first(self) -> Probe | None:
        return self._first

    @property
    def is_possible(self) -> bool:
        lacks_smi = self._first is not None and not self._first.has_smi
        return self._run.policy.probes and self._run.policy.reaches_guests and not lacks_smi

    async def look(self, vm: Machine) -> None:
        """Before each thing that is done to it. Only the first call probes."""
        if self._first_of is None and self._run.policy.probes:
            self._first_of = vm
            await self._look_first(vm)
        self._boot_before = self.latest.boot_id if self.latest else None

    async def _look_first(self, vm: Machine) -> None:
        run = self._run
        if not run.policy.reaches_guests:
            self._say_unprobed(NO_ACCESS)
            return
        run.display.show(Phase.ASSESSING, f"Probing {vm.name}.")
        try:
            self._first = self.latest = await run.unless_cancelled(probe(vm, self._node))
        except CallFailed as failure:
            self.failure = failure
            self._say_unprobed(failure.summary)
            return
        if not self._first.has_smi:
            self._say_unprobed("the guest has no nvidia-smi")
            return
        self.health = judge_probe(self._first, expected_of(vm, run.policy.validation), run.policy.xids)
        run.display.details |= probe_details(self._first, self.health)

    async def look_again(self, vm: Machine, *, rebooted: bool, settling: bool = False) -> Reading | None:
        """What is wrong now, less what the logs had before. Raises if a machine that could be probed no longer can.

        One that is `settling` after a GPU reset is given time to come up, as one is after a boot.
        """
        if not self.is_possible:
            return None
        run, earlier = self._run, self.latest
        old_boot = self._boot_before if rebooted else None
        expected, is_awaited = expected_of(vm, run.policy.validation, self._first), rebooted or settling
        try:
            # Of one that has never been seen with a driver, only an answer is waited for.
            wanted = expected.model_copy(update={"has_smi": earlier is not None}) if is_awaited else None
            now = await probe(vm, self._node, coming_up_to=wanted, old_boot=old_boot)
        except CallFailed as failure:
            if earlier is None:
                self._say_unprobed(failure.summary)
                return None
            raise NeedsHuman(
                "probe_failed", f"it can no longer be probed: {failure.summary}", failure.next_step
            ) from None
        self.answered = True
        if old_boot is not None and now.boot_id == old_boot:
            raise NeedsHuman("probe_failed", "its guest is still in the boot that it had before")
        if earlier is not None and earlier.tells_of_gpus and not now.tells_of_gpus:
            raise NeedsHuman("probe_failed", "nvidia-smi no longer reports on its GPUs", "Check its driver.")
        if not now.has_smi:
            self._first = self._first or now
            self._say_unprobed("the guest has no nvidia-smi")
            return None
        # With nothing to go by, all that this boot has logged may have been cured by hand.
        since = earlier or (None if rebooted else now)
        self.latest, self.health = now, judge_probe(now, expected, run.policy.xids, since)
        return self.health

    async def require_healthy(self, vm: Machine, *, rebooted: bool) -> str | None:
        """For validation: a clause that says what was seen, unless there could be no probe."""
        if (health := await self.look_again(vm, rebooted=rebooted)) is None or (now := self.latest) is None:
            return None
        details = self._run.display.details
        if health.findings:
            # The probe that is shown is now the later one, which may be of another host.
            details.setdefault("gpus_before", _identities(self._first or now))
            details |= probe_details(now, health)
            raise NeedsHuman("still_faulty", listed(health.findings))
        if self._first and self._first_of and vm.is_on_another_host_than(self._first_of):
            if same := same_gpus(self._first, now):
                summary = f"it is said to be on another host, but has {len(same)} of the same GPUs, such as {same[0]}"
                raise NeedsHuman("same_gpus", summary, f"Open a case with {vm.provider_name}, quoting this result.")
            details["gpus_after"] = _identities(now)
        return f"{len(now.gpus)} GPUs, and nothing wrong" if now.gpus else health.unknown[0].what

    def _say_unprobed(self, why: str) -> None:
        display = self._run.display
        if "not_probed" not in display.details:
            display.details["not_probed"] = why.rstrip(".")
            display.notes.append(f"Its GPUs were not probed: {why.rstrip('.')}.")


def _identities(probe: Probe) -> list[dict[str, object]]:
    return [gpu.model_dump(include={"uuid", "serial"}) for gpu in probe.gpus or ()]
