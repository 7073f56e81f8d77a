"""What Google's straggler log says of a workload: each branch of its guide to slow performance."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import median

from fleetmend.contracts.durations import moment
from fleetmend.contracts.guard import MachineRef
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.policy import Policy
from fleetmend.contracts.results import Question
from fleetmend.contracts.workloads import LogFindings, Member, NodeReadings, SlowJob, StragglerPolicy
from fleetmend.diagnosis.actions import Objection
from fleetmend.diagnosis.speed import outliers

_MOST_OUTLIERS = 10
DETECTION_TAKES = timedelta(minutes=10)
_MOST_NAMED = 10
_MOST_SCANNED = 32
_SCANNABLE = ("a3-highgpu-8g", "a3-megagpu-8g", "a3-ultragpu-8g", "a4-highgpu-8g", "a4x-highgpu-4g")
_PAGES = (
    "https://docs.cloud.google.com/ai-hypercomputer/docs/monitor and "
    "https://docs.cloud.google.com/compute/docs/troubleshooting/troubleshooting-gpus"
)


@dataclass(frozen=True)
class Branch:
    reason: str
    summary: str
    next_step: str = ""


def named(members: Sequence[Member], log: LogFindings | None = None) -> str:
    """With each one's latency, if there is a `log`."""
    ms = log.latency_ms if log else {}
    more = f" and {len(members) - _MOST_NAMED} more" if len(members) > _MOST_NAMED else ""
    return ", ".join(f"{m.name} ({ms[m.id]:g} ms)" if m.id in ms else m.name for m in members[:_MOST_NAMED]) + more


def suspects_in(workload: SlowJob, log: LogFindings) -> list[Member]:
    """The slowest first. An entry from before a VM's last start may be about a host that it has left."""
    suspects = [
        member
        for member in workload.members
        if (at := log.suspected.get(member.id)) and (member.last_start is None or at >= member.last_start)
    ]
    return sorted(suspects, key=lambda member: -log.latency_ms.get(member.id, -1))


def why_unsupported(workload: SlowJob) -> Branch | None:
    if not (uncovered := [member for member in workload.members if member.unsupported]):
        return None
    summary = (
        f"Straggler detection does not cover {named(uncovered)} ({uncovered[0].unsupported}). "
        "Google shows such VMs as not straggling, which proves nothing."
    )
    return Branch("detection_unsupported", summary)


def still_warming_up(workload: SlowJob, now: datetime) -> timedelta:
    """How long until the VMs have run for as long as detection takes."""
    oldest = min((member.last_start for member in workload.members if member.last_start), default=None)
    return max(oldest + DETECTION_TAKES - now, timedelta(0)) if oldest else timedelta(0)


def are_too_many(count: int, members: int, policy: StragglerPolicy) -> bool:
    return count > policy.most or (count > 1 and count / members > policy.most_share)


def branch_for(
    workload: SlowJob,
    log: LogFindings,
    policy: StragglerPolicy,
    since: datetime,
    until: datetime,
    *,
    waited: bool = False,
) -> Branch | None:
    """None for a few suspects, which call for the experiment."""
    suspects, period = suspects_in(workload, log), f"between {moment(since)} and {moment(until)}"
    if are_too_many(len(suspects), len(workload.members), policy):
        summary = f"{len(suspects)} of {len(workload.members)} VMs are suspected stragglers: {named(suspects, log)}."
        return Branch("too_many_stragglers", f"{summary} {_what_they_share(suspects)}")
    if log.unfinished:
        found = f" So far it suspects {named(suspects, log)}." if suspects else ""
        summary = f"The search of the straggler log did not finish: {log.unfinished.rstrip('.')}.{found}"
        return Branch("detection_unknown", summary, "Run this again, with a shorter --since if the log is long.")
    if suspects:
        return None
    if unsupported := why_unsupported(workload):
        return unsupported
    if log.has_entries:
        return Branch("no_stragglers", f"Straggler detection is running, and suspects none of these VMs {period}.")
    if not waited and (until - since < DETECTION_TAKES or still_warming_up(workload, until)):
        summary = (
            f"The log has no entries {period}, but detection takes 10 minutes of running, which that does not cover."
        )
        return Branch("detection_unknown", summary, "Run this again with a longer time range.")
    ticket = (
        f"Straggler detection wrote nothing to compute.googleapis.com/workload_diagnostic in project "
        f"{workload.project} {period}, although {len(workload.members)} {workload.machine_type} VMs, such as "
        f"{workload.members[0].name} in {workload.members[0].zone}, had run for over 10 minutes."
    )
    summary = f"Project {workload.project} has no straggler log at all {period}, so detection is not running."
    next_step = f'Check that the job exports NCCL telemetry, and try later. Or tell Cloud Customer Care: "{ticket}"'
    return Branch("detection_not_running", summary, next_step)


def _what_they_share(suspects: Sequence[Member]) -> str:
    domains = {member.domain for member in suspects}
    if None in domains:
        return "Google does not show where they all are."
    blocks = {str(domain).rpartition("/")[0] for domain in domains}
    if len(domains) == 1:
        return f"They share the sub-block {domains.pop()}, so look at its network first."
    return f"They share the block {blocks.pop()}." if len(blocks) == 1 else "They share no block or sub-block."


def other_options(workload: SlowJob, first: Sequence[str], *, on_kubernetes: bool) -> str:
    """`first` are the names most worth a scan."""
    if workload.machine_type not in _SCANNABLE:
        return f"The cluster health scanner does not take {workload.machine_type}. See {_PAGES}."
    names = list(dict.fromkeys([*first, *(member.name for member in workload.members)]))
    words = ["-o", "gke" if on_kubernetes else "slurm", "healthscan", workload.machine_type, "-c", "gpu"]
    words += ["-n", ",".join(names[:_MOST_SCANNED]), *([] if on_kubernetes else ["--partition", "PARTITION"])]
    some = f" (the first {_MOST_SCANNED} of {len(names)} nodes)" if len(names) > _MOST_SCANNED else ""
    command = f"python3 cli/cluster_diag.py {shlex.join(words)}"
    return f"Test idle nodes from a clone of Google's cluster-health-scanner{some}: `{command}`. See {_PAGES}."


def why_no_room(machines: Sequence[MachineRef], policy: Policy) -> Objection | None:
    """They are held one by one, so with too little room the run would wait for itself."""
    together = max(Counter(machine.domain for machine in machines if machine.domain).values(), default=0)
    for wanted, cap in ((len(machines), policy.most_out_of_service), (together, policy.most_in_a_domain)):
        if wanted > cap:
            summary = f"The budget allows {cap} out of service there, and the experiment needs {wanted}."
            return Objection("over_budget", summary, "Raise the budget's out_of_service, or try fewer suspects.")
    return None


def judge_node_metrics(workload: SlowJob, answers: Sequence[NodeReadings]) -> tuple[str, dict[str, dict[str, float]]]:
    """What they show, and each query's outliers."""
    ours = {key: member.name for member in workload.members for key in (member.name, member.id)}
    said, shown = [], {}
    for answer in answers:
        values = {ours[node]: value for node, value in answer.values.items() if node in ours}
        shown[answer.query] = far = dict(list(outliers(values).items())[:_MOST_OUTLIERS])
        if answer.problem or not values:
            said.append(f"{answer.query} is unknown: {answer.problem or 'it has no series for these nodes.'}")
        elif far:
            listed = ", ".join(f"{name} ({value:g})" for name, value in far.items())
            said.append(f"Outliers in {answer.query}, whose median is {median(values.values()):g}: {listed}.")
    return " ".join(said), shown


def question_about(vms: Sequence[Machine], why: str, jobs: Sequence[str] | None) -> Question:
    """`jobs` says what each drain would remove. It is None where there is no scheduler."""
    names, identity = ", ".join(vm.name for vm in vms), "; ".join(vm.identity for vm in vms)
    if jobs is None:
        action = f"Move the workload off {names} yourself, since the pool has no scheduler. Approve once it has left."
        return Question(
            f"{action} {why}", identity, "If that restores its speed, their hosts are reported.", always=True
        )
    return Question(f"Drain {names}, to see whether the workload is faster without. {why}", identity, " ".join(jobs))


def describe_experiment(names: str, *, by_query: bool) -> list[str]:
    """For a plan: what follows the drain."""
    return [
        "Let it settle, and measure again." if by_query else "Ask a person whether its speed is back.",
        f"If it is faster, run report-faulty-host on {names}, with the reason STRAGGLER.",
        "If not, look for more suspects; then check the nodes and give them back.",
    ]
