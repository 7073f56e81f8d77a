"""Looking at a faulty host, holding it, and sending each call of its repair once."""

from typing import Any

from fleetmend.activities.errors import AdapterError, NotYet, Permanent, Transient
from fleetmend.activities.guard.leases import confirm
from fleetmend.activities.kinds import once, read, write
from fleetmend.activities.other_runs import earlier_memos
from fleetmend.activities.providers.nico.client import Nico, NicoClients
from fleetmend.activities.providers.nico.digests import bounded
from fleetmend.activities.providers.nico.release import reports_of
from fleetmend.activities.providers.nico.survey_records import newest_validation_run
from fleetmend.contracts.names import REPAIR_CALLS_MEMO
from fleetmend.contracts.nico import REPAIR_SOURCE, Host, NicoQuery
from fleetmend.contracts.nico_repairs import (
    Goal,
    RepairCall,
    RepairHold,
    RepairIntent,
    RepairLook,
    RepairSend,
    RepairWait,
)
from fleetmend.contracts.nico_requests import is_machine_id
from fleetmend.diagnosis.nico.repairs import ailing_gpus, is_done, look_at, why_not_now, why_waiting

_SENT_AGAIN_IF_LOST = (RepairCall.REPAIR_REQUEST, RepairCall.ONLINE_REPAIR)


class RepairActivities:
    def __init__(self, clients: NicoClients) -> None:
        self._clients = clients

    @read
    async def find_faulty_host(self, query: NicoQuery) -> RepairLook | None:
        """By machine or instance id."""
        nico = self._clients[query.pool]
        if nico.as_tenant:
            own = await nico.own_instance(query.target)
            return _as_a_tenant_sees(query.pool, nico.as_tenant.org, own) if own else None
        if is_machine_id(query.target):
            return await self._look(query.pool, query.target)
        instance = await nico.instance(query.target)
        return await self._look(query.pool, instance.machine) if instance else None

    @read
    async def look_at_faulty_host(self, before: RepairLook) -> RepairLook:
        """With its fabrics."""
        return await self._look_again(before, fabrics=True)

    @read
    async def await_faulty_host(self, wait: RepairWait) -> RepairLook:
        now = await self._look_again(wait.before, fabrics=wait.goal is Goal.FIT)
        if why := why_waiting(wait, now):
            raise NotYet(why)
        return now

    @write
    async def hold_faulty_host(self, hold: RepairHold) -> None:
        await confirm(hold.lease, disrupts=False)
        await self._clients[hold.look.pool].hold(hold.look.machine, REPAIR_SOURCE, hold.message)

    @write
    async def lift_repair_hold(self, look: RepairLook) -> None:
        await self._clients[look.pool].lift(look.machine, REPAIR_SOURCE)

    @once
    async def send_repair_call(self, send: RepairSend) -> RepairIntent | None:
        """Returns another execution's intent, if that stood in place of this one."""
        ours, planned_for = send.intent, send.planned_for
        memos = await earlier_memos(planned_for.machine, REPAIR_CALLS_MEMO, list[RepairIntent])
        for intent in (intent for memo in memos for intent in memo if ours.call not in _SENT_AGAIN_IF_LOST):
            if intent.call is ours.call and intent.at >= send.since:
                return intent
        if await confirm(send.lease, intent_until=send.watch_until):
            raise Transient("settling", "An earlier execution of this run may just have sent a call.")
        if not ((now := await self._look_again(planned_for)).held or now.as_tenant):
            raise Permanent(
                "overridden", f"Someone lifted fleetmend's hold on {now.machine}, so nothing more was sent."
            )
        if is_done(ours.call, now):
            return None
        if why_not := why_not_now(ours.call, planned_for, now):
            message = f"No {ours.call.replace('_', ' ')} was sent for {now.machine}, because {why_not}."
            raise Permanent("host_changed", message, fix="See `diagnose-nico`. Then run this again.")
        await _send(self._clients[now.pool], send)
        return None

    async def _look_again(self, before: RepairLook, *, fabrics: bool = False) -> RepairLook:
        nico = self._clients[before.pool]
        if nico.as_tenant:
            own = await nico.own_instance(before.instance) if before.instance else None
            gone = RepairLook(pool=before.pool, machine=before.machine, state="Terminated", as_tenant=True)
            return _as_a_tenant_sees(before.pool, before.tenant, own) if own else gone
        if (now := await self._look(before.pool, before.machine, fabrics=fabrics)) is None:
            raise Permanent("machine_deleted", f"NICo no longer has {before.machine}.", fix="Ask who deleted it.")
        return now

    async def _look(self, pool: str, machine: str, *, fabrics: bool = False) -> RepairLook | None:
        nico = self._clients[pool]
        # First, so that the state which goes with a finished validation is no older than that.
        validation = await newest_validation_run(nico, machine) if await nico.host(machine) else None
        if (host := await nico.host(machine)) is None:
            return None
        # The instance last, so that a tenant who came before our hold is seen.
        reports = await reports_of(nico, host)
        look = look_at(pool, host, await nico.instance_on(machine), reports)
        known = dict(zip(("validation", "validation_status"), validation or (), strict=False))
        return look.model_copy(update=known | (await _fabrics(nico, host, look.trouble) if fabrics else {}))


async def _fabrics(nico: Nico, host: Host, trouble: str | None) -> dict[str, str | None]:
    # While UFM is away, NICo calls every port down.
    if trouble and host.has_infiniband and (problems := await nico.ufm_problems()):
        return {"blind": f"UFM does not answer NICo ({next(iter(problems.values()))})"}
    if trouble or not host.gpu_guids:
        return {}
    try:
        return {"trouble": ailing_gpus(host, await nico.live_gpus(host))}
    except AdapterError as error:
        return {} if error.reason == "nmx_not_configured" else {"blind": error.message.rstrip(".")}


def _as_a_tenant_sees(pool: str, org: str, instance: dict[str, Any]) -> RepairLook:
    status = bounded(str(instance["status"]))
    return RepairLook(
        pool=pool,
        machine=bounded(instance.get("machineId") or instance["id"]),
        state=status,
        as_tenant=True,
        instance=bounded(instance["id"]),
        tenant=org,
        releasing=status == "Terminating",
        reinstalls=instance.get("alwaysBootWithCustomIpxe") is not False,
        at_rest=status in ("Ready", "Error"),
        online=status == "Repairing",
        undeletable="its online repair" if status == "Repairing" else None,
        trouble=None if status == "Ready" else f"its instance is {status}",
    )


async def _send(nico: Nico, send: RepairSend) -> None:
    machine, instance, not_after = send.planned_for.machine, send.planned_for.instance or "", send.not_after
    match send.intent.call:
        case RepairCall.REBOOT:
            await nico.reboot(machine, not_after)
        case RepairCall.POWER_CYCLE:
            await nico.power_cycle(machine, not_after)
        case RepairCall.VALIDATION | RepairCall.SECOND_VALIDATION:
            await nico.validate(machine, not_after)
        case RepairCall.REPAIR_REQUEST:
            await nico.request_repair(machine, send.fault, not_after)
        case RepairCall.ONLINE_REPAIR:
            await nico.request_online_repair(machine, send.fault, not_after)
        case RepairCall.RELEASE:
            await nico.release(instance, not_after, send.fault)
        case RepairCall.INSTANCE_REBOOT:
            await nico.reboot_instance(instance, not_after)
