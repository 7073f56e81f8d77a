"""What holds for an action on any provider's machine: its request id, and what earlier executions sent."""

import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from fleetmend.contracts.acts import Act, Checkpoint, Inspection, Intent
from fleetmend.contracts.machines import RESTARTS, Action, Machine, Operation
from fleetmend.contracts.results import Outcome

# Changing this would give an open run a second request id for the same report.
_NAMESPACE = uuid.UUID("6f1f7c0e-52b4-4f0b-9a53-1d7c5e0a8b21")


class Objection(NamedTuple):
    reason: str
    summary: str
    next_step: str


def request_id(action: str, vm: Machine, last_failure: Operation | None) -> str:
    """The same for every run and every retry, until the machine changes or an operation fails."""
    started = vm.last_start.astimezone(UTC).isoformat() if vm.last_start else ""
    parts = (action, vm.id, vm.host or "", started, last_failure.name if last_failure else "")
    return str(uuid.uuid5(_NAMESPACE, "\n".join(parts)))


def id_of(act: Act) -> str:
    return act.shared.request_id if act.shared else request_id(act.action, act.vm, act.last_failure)


def difference(assessed: Machine, now: Machine | None) -> str | None:
    """How the machine differs from the one that was assessed, as a reason code."""
    if now is None:
        return "vm_deleted"
    if now.id != assessed.id:
        return "vm_replaced"
    if now.is_on_another_host_than(assessed):
        return "host_changed"
    if now.status != assessed.status:
        return "status_changed"
    if now.last_start != assessed.last_start:
        return "vm_restarted"
    if now.running and assessed.host and not now.host:
        return "host_unknown"
    return None


def restarted_unseen(assessed: Machine, operations: Sequence[Operation], since: datetime) -> bool:
    """Whether the provider has restarted it after `since`, which need not change its last start time."""
    after = max(since, assessed.last_start or since)
    return any(op.type == "automaticRestart" and op.inserted_at and op.inserted_at > after for op in operations)


def accepted_request(checkpoint: Checkpoint) -> Operation | None:
    """The request that an execution saw the provider accept, unless it also saw the repair end."""
    operation = checkpoint.request.operation if checkpoint.intents and not checkpoint.finished else None
    return None if operation is None or operation.failed else operation


def interrupted_repair(seen: Inspection, run_started_at: datetime) -> Checkpoint | None:
    """This run's own repair, if a Reset came after the provider had accepted it and before its end."""
    own = [checkpoint for checkpoint in seen.trails if checkpoint.run_started_at == run_started_at]
    accepted = [checkpoint for checkpoint in own if accepted_request(checkpoint)]
    return None if any(checkpoint.finished for checkpoint in own) else next(iter(accepted), None)


def repair_to_retry(seen: Inspection, first_started_at: datetime) -> Checkpoint | None:
    """Of the run that a retry takes up, if that one sent its call and the machine has moved on since.

    A machine that has not is looked at afresh, which finds a repair that is still to come.
    """
    sent = next((each for each in seen.trails if each.intents and each.run_started_at >= first_started_at), None)
    if sent is None or ((operation := sent.request.operation) and operation.failed):
        return None
    was_reset = sent.request.action in RESTARTS and operation is not None
    return sent if was_reset or difference(sent.vm, seen.vm) else None


def resets(seen: Inspection) -> list[Operation]:
    """Those that have ended, oldest first. A reset leaves no mark on the VM, and the provider forgets its operation."""
    noted = [
        intent.operation
        for checkpoint in seen.trails
        if checkpoint.vm.id == seen.vm.id
        for intent in checkpoint.intents
    ]
    ended = [op for op in (*noted, *seen.operations) if op and op.type in RESTARTS and op.ended_at]
    return sorted(ended, key=lambda op: op.ended_at or datetime.min.replace(tzinfo=UTC))


def unproved_restart(seen: Inspection, since: datetime) -> Operation | None:
    """One with no request id, that a run which began at `since` or later sent and never saw a new boot for."""
    latest = next((each for each in seen.trails if each.intents and each.run_started_at >= since), None)
    operation = latest.intents[-1].operation if latest else None
    return operation if operation and operation.boot_before and operation.ended_at is None else None


def forerunner(seen: Inspection, action: Action) -> Operation | None:
    """The operation that a new call must not be taken for a repeat of. A reset that worked changes no other field."""
    return next(reversed(resets(seen)), None) if action is Action.RESET else last_failure(seen.operations, action)


def last_failure(operations: tuple[Operation, ...], operation_type: str) -> Operation | None:
    return next((op for op in reversed(operations) if op.type == operation_type and op.failed), None)


def with_operation(
    intents: Sequence[Intent], action: Action, operation: Operation, now: datetime
) -> tuple[Intent, ...]:
    theirs = Intent(action=action, request_id="", at=now, watch_until=now)
    kept = next((intent for intent in intents if intent.action is action), theirs)
    others = [intent for intent in intents if intent.action is not action]
    noted = kept.model_copy(update={"operation": operation})
    return tuple(sorted([*others, noted], key=lambda intent: intent.at))


def describe_change(assessed: Machine, now: Machine | None) -> tuple[Outcome, Objection]:
    reason, name = difference(assessed, now) or "repair_withdrawn", assessed.name
    outcome, fact = {
        "vm_deleted": (Outcome.STOPPED, f"{name} was deleted"),
        "vm_replaced": (Outcome.STOPPED, f"{name} was replaced by a new {assessed.noun} of the same name"),
        "host_changed": (Outcome.NOTHING_TO_DO, f"{name} moved to another host"),
        "status_changed": (Outcome.STOPPED, f"{name} became {now.status if now else ''}"),
        "vm_restarted": (Outcome.STOPPED, f"{name} was restarted"),
        "host_unknown": (Outcome.NEEDS_HUMAN, f"{assessed.provider_name} stopped showing the physical host of {name}"),
        "repair_withdrawn": (
            Outcome.NEEDS_HUMAN,
            f"{assessed.provider_name}'s pending repair of {name} could no longer be started",
        ),
    }[reason]
    return outcome, Objection(
        reason, f"{fact} while the run waited, so nothing was sent.", "Start a new run if the fault is still there."
    )
