"""Google's planned maintenance, which stops a VM and erases its Local SSD as a repair does."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from fleetmend.contracts.durations import moment
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.repairs import Repair
from fleetmend.contracts.text import counted, some
from fleetmend.diagnosis.actions import Objection
from fleetmend.diagnosis.gce.eligibility import customer_reported
from fleetmend.diagnosis.gce.repair_verdict import RepairVerdict, failure_of

_WARNING_AHEAD = timedelta(days=1)


def is_pending(vm: Vm) -> bool:
    """A repair that someone's report has scheduled is that report's to follow."""
    notice = vm.maintenance
    return vm.running and notice is not None and notice.status == "PENDING" and not customer_reported(notice)


def can_be_started(vm: Vm) -> bool:
    return is_pending(vm) and vm.maintenance is not None and vm.maintenance.can_reschedule


def soonest_first(vms: Sequence[Vm]) -> list[Vm]:
    return sorted(vms, key=lambda vm: _opens(vm) or datetime.max.replace(tzinfo=UTC))


def _opens(vm: Vm) -> datetime | None:
    return vm.maintenance.window_start if vm.maintenance else None


def _what_is_coming(vm: Vm) -> str:
    when = f" from {moment(opens)}" if (opens := _opens(vm)) else ""
    return f"Google will stop {vm.name} for maintenance{when}" + ", which erases its Local SSD" * bool(vm.local_ssds)


def describe_start(vm: Vm) -> str:
    why = ", ".join(vm.maintenance.reasons if vm.maintenance else ()) or "no stated reason"
    return f"Start the maintenance that Google has pending for {vm.name} ({why}), which stops the VM."


def left_to_people(vm: Vm) -> Objection:
    if can_be_started(vm):
        next_step = f"`fleetmend run perform-maintenance {vm.path}` does it now, and leaves the node held."
        return Objection("held", f"{_what_is_coming(vm)}. It is held for a person, so no sweep starts that.", next_step)
    next_step = f"Before then, save its files, and drain it with `fleetmend run hold-node {vm.path}`."
    return Objection("cannot_be_started", f"{_what_is_coming(vm)}, and does not let that be started early.", next_step)


def time_until_a_warning(vm: Vm, now: datetime, speedup: float) -> timedelta | None:
    """A day before Google's window, or halfway there if that is later."""
    if (opens := _opens(vm)) is None:
        return None
    return max(opens - now - _WARNING_AHEAD / speedup, (opens - now) / 2, timedelta(minutes=10) / speedup)


def running_late(vm: Vm) -> tuple[str, str]:
    summary = f"{_what_is_coming(vm)}, and its run has not got as far as starting that."
    return summary, "`fleetmend status` shows what the run waits for: an approval, the budget, a window or a drain."


def judge_maintenance(repair: Repair, after: Vm) -> RepairVerdict:
    if failure := failure_of(repair):
        return failure
    if is_pending(after) and after.maintenance == repair.before.maintenance:
        summary = f"{after.name} is running again, but Google shows the same maintenance as pending."
        return RepairVerdict(
            False, "still_pending", summary, f"`fleetmend run perform-maintenance {after.path}` tries anew."
        )
    return RepairVerdict(True, "maintained", f"{after.name} is back from Google's maintenance.")


def sum_up(pool: str, startable: Sequence[Vm], stuck: Sequence[Vm]) -> str:
    pending = f"Google has maintenance pending for {counted(len(startable) + len(stuck), 'VM')} in pool {pool}."
    return pending + (f" Left to people: {some(vm.name for vm in stuck)}." if stuck else "")


def describe_sweep(startable: Sequence[Vm], stuck: Sequence[Vm]) -> tuple[str, ...]:
    told = [f"Tell a person of {some(vm.name for vm in stuck)}."] if stuck else []
    return (*told, *(f"Run perform-maintenance on {vm.name}." for vm in startable))
