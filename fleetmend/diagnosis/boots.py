"""Whether a machine has booted again, for an action that leaves no other trace."""

from collections.abc import Sequence

from fleetmend.contracts.acts import Act, Checkpoint, Observation, Trace
from fleetmend.contracts.machines import Boot, Machine
from fleetmend.diagnosis.actions import difference
from fleetmend.diagnosis.readiness import is_another_boot


def is_new_boot(before: Boot, now: Boot) -> bool:
    if before.of_guest and now.of_guest:
        return before.of_guest != now.of_guest
    # A guest that had hung gave no id, but can say for how long it has been up.
    if now.uptime is not None:
        return now.uptime < (now.at - before.at).total_seconds()
    return is_another_boot(before.of_node, now.of_node)


def describe_old_boot(before: Boot, now: Boot) -> str:
    said = ["its guest is in the boot that it had before" if now.of_guest else "no new boot shows"]
    said += [f"its power is {now.power}"] if now.power else []
    if before.last_reset and now.last_reset:
        said.append(f"the BMC has noted {'no' if before.last_reset == now.last_reset else 'a'} reset")
    return ", ".join(said)


def find_restart(act: Act, vm: Machine | None, earlier: Sequence[Checkpoint], now: Boot) -> Observation:
    """From what other executions noted before they sent, since the provider keeps no operations. Newest first."""
    sent = ((each, intent) for each in earlier if each.vm.id == act.vm.id for intent in reversed(each.intents))
    for checkpoint, intent in sent:
        if (operation := intent.operation) is None:
            continue
        is_ours = checkpoint.run_started_at == act.run_started_at
        is_for_this = intent.action is act.action and (is_ours or intent.at >= act.evidence_at)
        has_booted = operation.boot_before is not None and is_new_boot(operation.boot_before, now)
        may_be_booting = operation.unfinished and not has_booted and now.at < intent.at + act.longest_blindness
        if is_for_this or may_be_booting:
            return Observation(trace=Trace.FOUND, vm=vm, operation=operation, before_a_reset=is_ours)
    return Observation(trace=Trace.CHANGED if difference(act.vm, vm) else Trace.NONE, vm=vm)
