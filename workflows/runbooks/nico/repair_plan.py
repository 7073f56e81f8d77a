"""Which way a NICo host's repair goes, and what a person is told of it."""

from dataclasses import dataclass
from enum import Enum, auto

from fleetmend.activities.providers.nico.repair import RepairActivities
from fleetmend.contracts.nico import NicoQuery
from fleetmend.contracts.nico_repairs import RepairCall, RepairLook
from fleetmend.contracts.nico_requests import NicoRepair
from fleetmend.contracts.text import inert
from fleetmend.diagnosis.nico.repairs import is_with_the_site, why_not_now
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import Plan, Question, Refused, call

_FOLLOW = "Follow the site's repair until the host is fit for use."


class Way(Enum):
    LADDER = auto()
    ONLINE = auto()
    RELEASE = auto()
    INSTANCE_REBOOT = auto()
    WITH_THE_SITE = auto()


@dataclass(frozen=True, kw_only=True)
class HostRepairPlan(Plan):
    way: Way
    look: RepairLook
    fault: str
    question: Question
    by_hand: bool
    again: bool


async def find_faulty_host(target: str) -> RepairLook:
    run = current_run()
    for policy in run.candidates:
        query = NicoQuery(pool=policy.pool, target=target)
        if look := await call(RepairActivities.find_faulty_host, query, f"Look up {target}", policy=policy):
            run.settle_on(policy)
            run.target = look.machine
            run.display.details |= {"machine": look.machine, "instance": look.instance}
            return look
    raise Refused("not_found", f"NICo shows no machine or instance {target}.", "Check the id, and the site.")


def plan_host_repair(request: NicoRepair, look: RepairLook) -> HostRepairPlan:
    way, alerted, machine = _way(request, look), current_run().alerts.first, look.machine
    alerts = "; ".join(f"{fault.name} {fault.summary}".strip() for fault in alerted.faults) if alerted else ""
    fault = inert(request.reason or alerts or look.trouble or "a fault that was not named", 500).rstrip(".")
    whose = f"instance {look.instance} of {look.tenant}"
    action, risk, *steps = {
        Way.LADDER: (
            f"Reboot {machine} and validate it; if that fails, power-cycle it, and then ask the site for a repair.",
            "It has no tenant.",
        ),
        Way.ONLINE: (
            f"Ask the site for an online repair of {machine}, under {whose}.",
            "The instance stays, but the repair team gets access to the host, and NICo warns that data may be damaged.",
            _FOLLOW,
        ),
        Way.RELEASE: (
            f"Release {whose}, so that {machine} is repaired.",
            "NICo wipes its disks, nothing is backed up, and the tenant gets no other host in its place.",
            *([] if look.as_tenant else [_FOLLOW]),
        ),
        Way.INSTANCE_REBOOT: (f"Reboot {whose} on {machine}.", "Whatever runs on it is stopped. Its disks are kept."),
        Way.WITH_THE_SITE: (f"Have {machine} repaired by the site, unless that is asked for already.", "", _FOLLOW),
    }[way]
    always = way in (Way.RELEASE, Way.INSTANCE_REBOOT)
    steps = ["Ask a person to approve, whatever the mode."] * always + [action, *steps]
    if not look.as_tenant:
        steps = ["Hold it against allocation.", *steps, "Lift the hold."]
    return HostRepairPlan(
        summary=f"{machine} would be repaired, for {fault}.",
        steps=tuple(steps),
        way=way,
        look=look,
        fault=fault,
        question=Question(f"{action} The fault: {fault}.", f"{machine}, which is {look.state}", risk, always=always),
        by_hand=request.evidence_at is None and not request.again,
        again=request.again,
    )


def _way(request: NicoRepair, look: RepairLook) -> Way:
    has_a_tenant = look.instance is not None and not (look.releasing or look.requested)
    if request.reboot and not look.as_tenant:
        summary = (
            "--reboot is for a pool with a tenant's rights. A provider's repair reboots no host that has a tenant."
        )
        raise Refused("not_a_tenant", summary, "Run this without it.")
    if has_a_tenant and (request.release or request.reboot):
        first = RepairCall.RELEASE if request.release else RepairCall.INSTANCE_REBOOT
        return _unless(why_not_now(first, look, look), look, Way.RELEASE if request.release else Way.INSTANCE_REBOOT)
    if is_with_the_site(look) or (look.releasing and look.held):
        return Way.WITH_THE_SITE
    if look.instance is not None:
        return _unless(
            "it is being released" if look.releasing else None if look.at_rest else f"it is {look.state}",
            look,
            Way.ONLINE,
        )
    is_taken_up = current_run().retry is not None and look.held
    return _unless(
        look.barred or (None if look.may_validate or is_taken_up else f"it is {look.state}"), look, Way.LADDER
    )


def _unless(why_not: str | None, look: RepairLook, way: Way) -> Way:
    if why_not:
        look_into_it = "" if look.as_tenant else f"`fleetmend run diagnose-nico {look.machine}` says whose that is. "
        raise Refused(
            "not_repairable",
            f"Nothing was done to {look.machine}, because {why_not}.",
            f"{look_into_it}Run this again once that has passed.",
        )
    return way
