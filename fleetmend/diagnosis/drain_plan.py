"""What a drain would do to the work on a node, for a plan and for whoever approves it."""

from collections.abc import Sequence

from fleetmend.contracts.machines import Machine
from fleetmend.contracts.nodes import MOST_WORKLOADS, DrainHow, Node, Suspension, Workloads
from fleetmend.contracts.policy import DrainPolicy, EmptyDirs
from fleetmend.contracts.text import some
from fleetmend.diagnosis.actions import Objection


def describe_drain(node: str, work: Workloads, policy: DrainPolicy, *, most_named: int = MOST_WORKLOADS) -> str:
    said = [_describe_removal(node, work, policy, most_named), work.caveat]
    if work.to_suspend and policy.how is DrainHow.EVICT:
        jobs = some(each.job for each in work.to_suspend)
        said.append(
            f"The end of job {jobs} would delete the VM, so it is only suspended, on all its nodes, until one of their "
            f"VMs stops. It stays suspended if the run ends with the node held. {how_to_free(work.to_suspend)}"
        )
    return " ".join(filter(None, said))


def _describe_removal(node: str, work: Workloads, policy: DrainPolicy, most_named: int) -> str:
    if not work.total:
        return f"Drain node {node}, where nothing runs now."
    names = ", ".join(workload.name for workload in work.listed[:most_named])
    unnamed = work.total - len(work.listed[:most_named])
    names += f" and {unnamed} more" if unnamed else ""
    if policy.how is DrainHow.WAIT:
        return f"Wait for these to finish on {node}: {names}."
    text = f"Evict from {node}: {names}."
    if scratch := [workload.name for workload in work.listed if workload.scratch]:
        disposition = {
            EmptyDirs.SAVE: "is saved first",
            EmptyDirs.DELETE: "is LOST",
            EmptyDirs.BLOCK: "would be lost, so the run stops there unless drain.empty_dirs says save or delete",
        }[policy.empty_dirs]
        text += f" The emptyDir data of {', '.join(scratch[:most_named])} {disposition}."
    if waived := [workload.name for workload in work.listed if workload.gives_up_scratch]:
        text += f" The emptyDir data that is annotated safe-to-evict in {', '.join(waived[:most_named])} is LOST."
    if returning := [workload.name for workload in work.listed if workload.may_return]:
        text += (
            f" The cordon does not keep off {', '.join(returning[:most_named])}: a replacement that lands here stays."
        )
    if bare := [workload.name for workload in work.listed if workload.bare]:
        disposition = "" if policy.bare else ", so the run stops there unless drain.bare is true"
        text += f" Nothing would run {', '.join(bare[:most_named])} again{disposition}."
    held = [workload.held for workload in work.listed if workload.held]
    return text + (f" At present {'; '.join(held[:most_named])}." if held else "")


def what_is_evicted(work: Workloads, policy: DrainPolicy) -> dict[str, list[str]]:
    """For a result's details."""
    deletes = policy.empty_dirs is EmptyDirs.DELETE
    lost = [w.name for w in work.listed if w.gives_up_scratch or (deletes and w.scratch)]
    return {"evicted": [w.name for w in work.listed]} | ({"empty_dirs_given_up": lost} if lost or deletes else {})


def would_stop(work: Workloads, policy: DrainPolicy) -> bool:
    refused = (
        (w.bare and not policy.bare) or (bool(w.scratch) and policy.empty_dirs is EmptyDirs.BLOCK) for w in work.listed
    )
    return policy.how is DrainHow.EVICT and any(refused)


def how_to_free(jobs: Sequence[Suspension]) -> str:
    commands = some(f"`{each.way_out}`" for each in jobs)
    return f"{commands} frees its nodes, and gives up their VMs with their Local SSD."


def why_not_drainable(vm: Machine, node: Node | None, *, no_drain: bool, by_flags: bool) -> Objection | None:
    if node is not None and node.powers_down_when_idle:
        summary = f"Slurm will power {node.name} down once it is drained, which can delete the VM and its data."
        next_step = "Its job has ended, so nothing can keep the VM. Run this again if the fault shows on a new one."
        return Objection("powers_down_when_idle", summary, next_step)
    if node or vm.scheduler is None or no_drain:
        return None
    summary = f"{vm.name} belongs to {vm.scheduler}, and no scheduler is configured to drain it: its jobs would die."
    then = "add --no-drain" if by_flags else "set `no_drain: true` for the pool"
    next_step = f"Give the pool `kubernetes` or `slurm`; or drain the node yourself, and {then}."
    return Objection("drain_not_configured", summary, next_step)
