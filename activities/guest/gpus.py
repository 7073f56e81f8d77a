"""Probing, resetting and testing a machine's GPUs. Each is polled."""

from fleetmend.activities.errors import NotYet, Permanent
from fleetmend.activities.guard.leases import confirm
from fleetmend.activities.guest.polling import PinnedGuests, finished
from fleetmend.activities.kinds import read, write
from fleetmend.activities.other_runs import earlier_checkpoints
from fleetmend.activities.policy import settings_of
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.config.settings import Config
from fleetmend.contracts.probes import (
    GpuResetOrder,
    GpuResetReport,
    GpuTest,
    GpuTestOutput,
    Probe,
    Probing,
)
from fleetmend.diagnosis.gpus.findings import why_still_starting


class GpuActivities:
    def __init__(self, config: Config, guests: PinnedGuests, schedulers: Schedulers) -> None:
        self._config, self._guests, self._schedulers = config, guests, schedulers

    @read
    async def probe_machine(self, job: Probing) -> Probe:
        if job.node is None and settings_of(self._config, job.pool).uses_jobs:
            job = job.model_copy(update={"node": await self._node_of(job)})
        probing = (await self._guests.of(job)).probe(job.check_id, job.seconds)
        probe = await finished(job, probing, booting=job.coming_up_to is not None)
        if job.coming_up_to is not None and (why := why_still_starting(probe, job.coming_up_to, job.old_boot_id)):
            raise NotYet(why)
        if not probe.xids:
            return probe
        # The kernel log outlasts a GPU reset.
        return probe.without({line for each in await earlier_checkpoints(job.vm.path) for line in each.cured_lines})

    async def _node_of(self, job: Probing) -> str:
        node = await self._schedulers[job.pool].find_node(job.vm)
        if node is None:
            raise Permanent("node_not_found", f"{job.vm.name} has no node on which a Job could run.")
        if node.opted_out or job.vm.opted_out:
            raise Permanent("opted_out", f"{job.vm.name} opts out of fleetmend, so no Job is run on it.")
        return node.name

    @write
    async def start_gpu_reset(self, order: GpuResetOrder) -> None:
        """Safe to repeat, since the guest notes the reset before it begins one."""
        await confirm(order.lease)
        services = settings_of(self._config, order.pool).repair.gpu_services
        await (await self._guests.of(order)).reset_gpus(order, services)

    @write
    async def await_gpu_reset(self, order: GpuResetOrder) -> GpuResetReport:
        services = settings_of(self._config, order.pool).repair.gpu_services
        return await finished(order, (await self._guests.of(order)).reset_gpus(order, services))

    @write
    async def test_gpus(self, test: GpuTest) -> GpuTestOutput:
        program = settings_of(self._config, test.pool).validation.nccl_program
        return await finished(test, (await self._guests.of(test)).test_gpus(test, program), booting=True)
