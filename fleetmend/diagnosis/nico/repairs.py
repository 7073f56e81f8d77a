"""How a host under repair stands, and whether a call may be made on it now."""

from collections.abc import Iterable, Sequence

from fleetmend.contracts.nico import (
    KEEP_OUT_ALERT,
    ONLINE_REPAIR,
    OUR_ALERT,
    OUR_SOURCES,
    PREVENT_ALLOCATIONS,
    REPAIR_REQUEST,
    REPAIR_SOURCE,
    TENANTS_ISSUE,
    Finding,
    HealthReport,
    Host,
    Instance,
    LiveGpu,
)
from fleetmend.contracts.nico_repairs import Goal, RepairCall, RepairLook, RepairWait
from fleetmend.contracts.nico_requests import NicoRepair
from fleetmend.contracts.text import inert
from fleetmend.diagnosis.nico.partitions import AILING
from fleetmend.diagnosis.nico.release import is_terminating
from fleetmend.diagnosis.nico.release_bars import NO_DELETION, all_alerts, why_barred
from fleetmend.diagnosis.nico.steps import ReleaseStage, step_of

FOR_THE_TENANT = (RepairCall.ONLINE_REPAIR, RepairCall.RELEASE, RepairCall.INSTANCE_REBOOT)
VALIDATIONS = (RepairCall.VALIDATION, RepairCall.SECOND_VALIDATION)
_OF_ONE_HOST = ("ib_port_down", "nvlink_gpus_ailing", "nvlink_gpus_parked")


def look_at(pool: str, host: Host, instance: Instance | None, reports: Sequence[HealthReport]) -> RepairLook:
    sources, stage = {report.source for report in reports if report.alerts}, step_of(host.state).stage
    releasing = instance is not None and is_terminating(instance)
    theirs = [alert for alert in all_alerts(host, reports) if alert.id not in (OUR_ALERT, KEEP_OUT_ALERT)]
    troubles = [
        f"NICo's alert {a.id} ({inert(a.message, 200)})" for a in theirs if PREVENT_ALLOCATIONS in a.classifications
    ]
    troubles += [f"it is {host.state}"] * (stage is ReleaseStage.FAILED)
    troubles += ["NICo shows no health for it"] * (host.alerts is None)
    return RepairLook(
        pool=pool,
        machine=host.id,
        state=host.state,
        gpus=host.gpus,
        instance=instance and instance.id,
        tenant=instance.tenant if instance else "",
        releasing=releasing,
        at_rest=stage in (ReleaseStage.READY, ReleaseStage.FAILED, ReleaseStage.ASSIGNED) and not releasing,
        # NICo accepts a validation in any other failure too, and never acts on it.
        may_validate=stage is ReleaseStage.READY or host.state.startswith("Failed/MachineValidation"),
        held=REPAIR_SOURCE in sources,
        otherwise_held=bool(sources & {*OUR_SOURCES} - {REPAIR_SOURCE}),
        online=ONLINE_REPAIR in sources,
        requested=REPAIR_REQUEST in sources,
        reported=TENANTS_ISSUE in sources,
        barred=why_barred(host, reports),
        undeletable=next((alert.id for alert in theirs if NO_DELETION in alert.classifications), None),
        trouble=next(iter(troubles), None),
    )


def ailing_gpus(host: Host, live: Sequence[LiveGpu]) -> str | None:
    health = {gpu.guid: gpu.health for gpu in live}
    ailing = (guid for guid in host.gpu_guids if health.get(guid, "missing") in (*AILING, "missing"))
    return next((f"its GPU {guid} is {health.get(guid, 'missing')} on NVLink" for guid in ailing), None)


def is_with_the_site(look: RepairLook) -> bool:
    return look.online or look.requested or (look.reported and (look.instance is None or look.releasing))


def is_done(call: RepairCall, look: RepairLook) -> bool:
    """For the calls whose effect NICo shows."""
    return {
        RepairCall.REPAIR_REQUEST: look.requested,
        RepairCall.ONLINE_REPAIR: look.online,
        RepairCall.RELEASE: look.releasing or look.instance is None,
    }.get(call, False)


def why_not_now(call: RepairCall, planned_for: RepairLook, now: RepairLook) -> str | None:
    if call in FOR_THE_TENANT:
        if now.instance != planned_for.instance or now.releasing:
            return "its instance is no longer the one that was asked about"
        if call is RepairCall.RELEASE:
            return now.undeletable and f"{now.undeletable} forbids a release until someone ends it"
        if call is RepairCall.INSTANCE_REBOOT and now.reinstalls:
            return "it runs its provisioning script at every boot, which may reinstall it"
        return None if now.at_rest else f"it is {now.state}"
    if now.instance is not None:
        return f"{now.tenant} has an instance on it now"
    if call is RepairCall.REPAIR_REQUEST:
        return None
    # A validation that has hung may be power-cycled. Whatever else NICo is doing to the host may not.
    has_hung = call is RepairCall.POWER_CYCLE and now.validation_status == "running"
    return now.barred or (None if now.may_validate or has_hung else f"it is {now.state}")


def why_waiting(wait: RepairWait, now: RepairLook) -> str | None:
    is_new = now.validation != wait.before.validation
    if not (now.held or now.as_tenant):
        return None  # the run sees that for itself
    match wait.goal:
        case Goal.VALIDATING:
            return None if is_new else "NICo shows no new validation"
        case Goal.VALIDATED:
            is_over = is_new and now.validation_status != "running" and now.at_rest
            return None if is_over else f"it is at {step_of(now.state).name}"
        case Goal.RELEASING:
            return None if is_done(RepairCall.RELEASE, now) else "NICo does not show the instance as terminating"
        case Goal.RELEASED:
            is_gone = now.instance != wait.before.instance or now.instance is None
            return None if is_gone else f"its release is at {step_of(now.state).name}"
        case Goal.HANDED_BACK:
            if now.online or now.requested:
                return f"it has the report {ONLINE_REPAIR if now.online else REPAIR_REQUEST}"
            if now.instance not in (None, wait.before.instance):
                return f"{now.tenant} is working on it"
            return None if now.at_rest else f"it is {inert(now.state, 60)}"
        case Goal.FIT:
            return now.trouble or now.blind


def how_to_repair(findings: Iterable[Finding]) -> str:
    """A sentence to follow a next step, if a fabric's fault lies with one host."""
    one = next((each for each in findings if each.kind in _OF_ONE_HOST and len(each.machines) == each.count == 1), None)
    command = one and f"fleetmend run {NicoRepair.runbook} {one.machines[0]} --reason {one.kind}"
    return f" `{command}` has that host repaired. If it has no tenant, a reboot is tried first." if command else ""
