"""Looking at a release, holding its host, and helping it on once."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import UTC, datetime

from fleetmend.activities.errors import AdapterError, Denied, NotYet, Permanent, Transient
from fleetmend.activities.guard.leases import confirm
from fleetmend.activities.kinds import once, read, write
from fleetmend.activities.other_runs import earlier_memos
from fleetmend.activities.providers.nico.client import Nico, NicoClients
from fleetmend.contracts.names import FIXES_MEMO, QUIET, RELEASE_MEMO
from fleetmend.contracts.nico import (
    KEEP_OUT_SOURCE,
    NVLINK_SOURCE,
    RELEASE_SOURCE,
    REPAIR_SOURCE,
    HealthReport,
    Host,
    Instance,
    KeepOut,
    Placed,
)
from fleetmend.contracts.nico_requests import is_machine_id
from fleetmend.contracts.owners import Owner
from fleetmend.contracts.releases import (
    Fix,
    Fixing,
    FixIntent,
    FixSend,
    Following,
    Lifting,
    Release,
    ReleaseHold,
    ReleaseLook,
    ReleaseNote,
    Standing,
)
from fleetmend.diagnosis.nico.release import FIXES, Fabrics, is_free, look
from fleetmend.diagnosis.nico.release_bars import leak
from fleetmend.diagnosis.nico.release_fixes import why_tried, why_unsafe
from fleetmend.diagnosis.nico.waits import waiting_for


class ReleaseActivities:
    def __init__(self, clients: NicoClients) -> None:
        self._clients = clients

    @read
    async def record_release(self, found: tuple[str, Placed]) -> Release:
        pool, placed = found
        host, instance = placed.host, placed.instance
        nico = self._clients[pool]
        notes = await earlier_memos(host.id, RELEASE_MEMO, ReleaseNote)
        last, now = max(notes, key=lambda note: note.at, default=None), datetime.now(UTC)
        if last and not last.clean and (instance is None or instance.id == last.release.instance):
            return last.release.model_copy(update={"pool": pool, "by_rest": nico.releases_by_rest})
        if instance is None:
            return Release(pool=pool, machine=host.id, noted_at=now)
        partitions = await nico.nvlink_partitions() if instance.logical_partitions else []
        ours = [p for p in partitions if p.logical_partition in instance.logical_partitions]
        return Release(
            pool=pool,
            machine=host.id,
            noted_at=now,
            instance=instance.id,
            tenant=instance.tenant,
            ib_guids=tuple(instance.ib_partitions),
            had_nvlink=bool(instance.logical_partitions),
            nvlink_partitions=tuple(p.number for p in ours if p.number is not None and p.domain == host.nvlink_domain),
            by_rest=nico.releases_by_rest,
        )

    @read
    async def look_at_release(self, release: Release) -> ReleaseLook:
        nico = self._clients[release.pool]
        # The instance last, so that a tenant who came in between is seen.
        if (host := await nico.host(release.machine)) is None:
            return ReleaseLook(standing=Standing.GONE)
        waiting = waiting_for(host)
        async with _unless_deleted(nico, host.id):
            reports = await reports_of(nico, host, with_dpus=waiting is not None and waiting.kind in FIXES)
            instance = await nico.instance_on(host.id)
            return look(release, host, instance, reports, await _fabrics(nico, host, instance), datetime.now(UTC))
        return ReleaseLook(standing=Standing.GONE)

    @read
    async def watch_release(self, following: Following) -> ReleaseLook:
        """Returns once there is something new."""
        seen = await self.look_at_release(following.release)
        if seen.gist == following.last.gist:
            raise NotYet(QUIET)
        return seen

    @read
    async def check_fix(self, fixing: Fixing) -> str | None:
        """Why it must not be sent, as a clause."""
        nico, machine = self._clients[fixing.release.pool], fixing.release.machine
        # A release names its instance, so a second does no harm.
        if fixing.intent.fix is not Fix.RELEASE:
            earlier = [intent for memo in await earlier_memos(machine, FIXES_MEMO, list[FixIntent]) for intent in memo]
            if tried := why_tried(fixing, earlier):
                return tried
        host = await nico.host(machine)
        async with _unless_deleted(nico, machine):
            reports, instance = await reports_of(nico, host) if host else [], await nico.instance_on(machine)
            # The host last: its state version vouches for the rest.
            return why_unsafe(fixing, await nico.host(machine), instance, reports)
        return why_unsafe(fixing, None, None, [])

    @once
    async def send_fix(self, send: FixSend) -> str | None:
        """Why it was not sent, if so."""
        if await confirm(send.lease, intent_until=send.watch_until):
            return "an earlier execution of this run may just have sent one"
        if why_not := await self.check_fix(send.fixing):
            return why_not
        release, fix = send.fixing.release, send.fixing.intent.fix
        nico = self._clients[release.pool]
        if fix is Fix.RELEASE:
            assert release.instance is not None
            await nico.release(release.instance, send.not_after)
        else:
            await (nico.power_cycle if fix is Fix.POWER_CYCLE else nico.validate)(release.machine, send.not_after)
        return None

    @write
    async def finish_power_cycle(self, release: Release) -> None:
        """A power cycle is off and then on, and its worker may have died in between."""
        nico = self._clients[release.pool]
        if (host := await nico.host(release.machine)) and (leaking := leak(host, await reports_of(nico, host))):
            raise Permanent("leak", f"It was not told to power on, because {leaking}.")
        try:
            await nico.power_on(release.machine)
        except Denied as denied:
            # It was allowed a moment ago, and the host may be off until it is again.
            raise Transient(denied.reason, denied.message, fix=denied.fix) from None

    @write
    async def hold_released_host(self, hold: ReleaseHold) -> None:
        await confirm(hold.lease, disrupts=False)
        nico = self._clients[hold.release.pool]
        if await nico.instance_on(hold.release.machine) is None:
            await nico.hold(hold.release.machine, RELEASE_SOURCE, hold.message)

    @write
    async def keep_hosts_out(self, order: KeepOut) -> None:
        """Needs no lease, and spares no host that has a tenant: it evicts nobody, and a person has asked for it."""
        nico = self._clients[order.pool]
        for machine in order.machines:
            async with _unless_deleted(nico, machine):
                await nico.hold(machine, KEEP_OUT_SOURCE, order.message)

    @write
    async def lift_nico_holds(self, order: Lifting) -> None:
        """Those on a released machine, or those on the hosts of an NVLink domain."""
        nico = self._clients[order.pool]
        if is_machine_id(order.target):
            source, machines = RELEASE_SOURCE, [order.target]
        else:
            hosts = nico.hosts(await nico.host_ids())
            source, machines = NVLINK_SOURCE, [host.id async for host in hosts if host.nvlink_domain == order.target]
        for machine in machines:
            await nico.lift(machine, source)
            if order.keep_out_too and source == RELEASE_SOURCE:
                await nico.lift(machine, REPAIR_SOURCE)
            if order.keep_out_too and machine not in order.held_alone:
                await nico.lift(machine, KEEP_OUT_SOURCE)


@contextlib.asynccontextmanager
async def _unless_deleted(nico: Nico, machine: str) -> AsyncIterator[None]:
    """Leaves the block if a read fails because the machine was deleted after it was found."""
    try:
        yield
    except Permanent as error:
        if error.reason != "not_found" or await nico.host(machine) is not None:
            raise


async def reports_of(nico: Nico, host: Host, *, with_dpus: bool = True) -> list[HealthReport]:
    reports = await nico.health_reports(host.id)
    for dpu in host.dpus if with_dpus else ():
        try:
            reports += await nico.health_reports(dpu)
        except Permanent as error:
            if error.reason != "not_found":
                raise
    return reports


async def _fabrics(nico: Nico, host: Host, instance: Instance | None) -> Fabrics:
    """Only what bears on the step in hand."""
    free, waiting = is_free(host, instance), waiting_for(host)
    needs_ufm = (free and host.has_infiniband) or (waiting is not None and waiting.owner is Owner.UFM)
    ufms = await nico.ufm_answers() if needs_ufm else {}
    fabrics = Fabrics({fabric: problem for fabric, problem in ufms.items() if problem}, has_infiniband=bool(ufms))
    if not (free and host.gpu_guids):
        return fabrics
    fabrics = replace(fabrics, tenant_partitions=await nico.nvlink_partitions())
    try:
        fabrics = replace(fabrics, live_gpus=await nico.live_gpus(host))
    except AdapterError as error:
        in_use = any(partition.domain == host.nvlink_domain for partition in fabrics.tenant_partitions)
        return replace(fabrics, nmx_problem=error.message if in_use or error.reason != "nmx_not_configured" else "")
    with contextlib.suppress(AdapterError):  # an older site cannot list them
        named = [partition.number for partition in await nico.live_partitions(host) if "Default" in partition.name]
        fabrics = replace(fabrics, default_partitions=named)
    return fabrics
