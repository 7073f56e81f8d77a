"""What is said of a node's pingmesh results, and of a sweep's."""

from collections.abc import Collection, Iterable, Mapping

from fleetmend.contracts.alerts import Disposition, digest
from fleetmend.contracts.notices import Notice, NoticeKind
from fleetmend.contracts.pingmesh import FaultKind, PingFinding
from fleetmend.contracts.pingmesh_runs import Sight, SuperPod, Sweep, Trouble
from fleetmend.contracts.text import counted, some
from fleetmend.diagnosis.pingmesh.acting import confirmed, named, subject_of, to_drain, to_isolate

_MOST_SHOWN = 200


def evidence_of(findings: Iterable[PingFinding]) -> str:
    said = [f"{subject_of(finding)}: {finding.evidence}" for finding in findings]
    return " ".join(said[:3]) + (f" And {len(said) - 3} more." if len(said) > 3 else "")


def not_ours(out: Mapping[int, str]) -> str:
    causes = "; ".join(f"NPU {npu} ({cause})" for npu, cause in out.items())
    return f"ClusterD still keeps work off {causes}, which is not ours to lift."


def describe_steps(node: str, sight: Sight) -> list[str]:
    npus = to_isolate(sight)
    already = f" Someone else's fault isolates {named(sight.by_others)} already, and stays." if sight.by_others else ""
    steps = (
        (to_drain(sight.findings), f"Cordon and drain {node}."),
        (npus and sight.no_room, f"Wait for room. {sight.no_room}"),
        (
            npus,
            npus and f"Isolate {named(npus)} of {node} with a public fault of ours, confirmed by ClusterD.{already}",
        ),
        (
            npus and not sight.can_isolate,
            f"ClusterD knows no devices of {node}, so that will have no effect: cordon it, and call a person.",
        ),
        (sight.flapping, "Leave it to a person, since it flaps."),
        (
            sight.faulty and sight.has_reset_command,
            "If a person approves, drain the node and run the reset command once.",
        ),
        (True, "After enough clean rounds, recover our faults and return the node."),
    )
    return [str(step) for due, step in steps if due]


def why_nothing_is_isolated(node: str, sight: Sight, missing: str) -> tuple[str, str, str]:
    """The reason, the summary and the next step. `missing` names the prerequisites that are."""
    unmeasured = " ".join(sight.not_measured[:3])
    if shared := confirmed(sight.findings, [FaultKind.SHARED_FABRIC]):
        return Disposition.SHARED_FAULT, f"{evidence_of(shared)} Nothing was isolated.", shared[0].next_step
    if first := next(iter(sight.findings), None):
        reason = first.kind if first.confirmed else "unconfirmed"
        return reason, f"{evidence_of(sight.findings)} Nothing was isolated.", missing or first.next_step
    if not sight.all_clean:
        summary = f"No fault shows on {node}, but neither do enough clean rounds. {unmeasured}"
        return (
            "not_measured",
            summary,
            missing or "Run this again in a few rounds, or see `fleetmend pingmesh check`.",
        )
    return "healthy", f"Every NPU of {node} is clean. {unmeasured}".strip(), ""


class SweepFindings:
    def __init__(self) -> None:
        self.swept: dict[SuperPod, Sweep] = {}
        self.unread: list[str] = []
        self.missing = ""
        self.runs: list[dict[str, object]] = []
        self.to_run: list[str] = []

    def sum_up(self, held: Collection[str], *, again: bool) -> None:
        sweeps = self.swept.values()
        self.held = [] if again else [node for sweep in sweeps for node in sweep.to_run if node in held]
        self.dismissed = [node for sweep in sweeps for node in sweep.dismissed]
        self.to_run = [node for sweep in sweeps for node in sweep.to_run if node not in self.held]
        if again:
            self.to_run, self.dismissed = [*dict.fromkeys(self.to_run + self.dismissed)], []
        self.findings = [finding for sweep in sweeps for finding in sweep.findings]
        self.gaps = [*dict.fromkeys([*self.unread, *(gap for sweep in sweeps for gap in sweep.not_measured)])]
        self.isolated = {node: npus for sweep in sweeps for node, npus in sweep.isolated.items()}

    def details(self) -> dict[str, object]:
        return {
            "findings": self.findings[:_MOST_SHOWN],
            "not_measured": self.gaps[:_MOST_SHOWN],
            "held": self.held,
            "dismissed": self.dismissed,
            "isolated": self.isolated,
        }

    def ending(self) -> tuple[str, str, str]:
        """The reason, the summary and the next step."""
        measured = sum(len(sweep.measured) for sweep in self.swept.values())
        read = f"{counted(measured, 'node')} in {counted(len(self.swept), 'SuperPoD')} had fresh results."
        gaps = " ".join(self.gaps[:3])
        if shared := confirmed(self.findings, [FaultKind.SHARED_FABRIC]):
            return Disposition.SHARED_FAULT, f"{evidence_of(shared)} Nothing was isolated there.", shared[0].next_step
        if self.findings or self.to_run:
            summary = " ".join([read, evidence_of(self.findings), *self._standing()])
            return "findings", summary, self.missing or self._next_step()
        if self.unread or not measured:
            return "not_measured", f"{read} {gaps}", self.missing or "See `fleetmend pingmesh check`."
        return "healthy", f"{read} No fault shows. {gaps}".strip(), ""

    def _standing(self) -> list[str]:
        isolated = [f"{node} {named(npus)}" for node, npus in self.isolated.items()]
        groups = {"Isolated": isolated, "Held for a person": self.held, "Left in service by a person": self.dismissed}
        return [f"{label}: {some(names)}." for label, names in groups.items() if names]

    def _next_step(self) -> str:
        if self.runs:
            return f"Each node has a run of its own: {some(str(entry['run_id']) for entry in self.runs)}."
        if self.held or self.dismissed:
            return "With --again, such nodes get a new run. `fleetmend release NODE` gives a repaired one back."
        return next((finding.next_step for finding in self.findings), "")


def notices_of(super_pod: SuperPod, troubles: Collection[Trouble]) -> list[Notice]:
    # Broken monitoring silences many nodes at once, and is one thing to mend.
    together = {(trouble.finding.kind, trouble.since): list[PingFinding]() for trouble in troubles}
    for trouble in troubles:
        together[trouble.finding.kind, trouble.since].append(trouble.finding)
    return [
        Notice(
            event=NoticeKind.NEEDS_HUMAN if kind is FaultKind.SHARED_FABRIC else NoticeKind.DEGRADED,
            incident=digest(super_pod.pool, super_pod.id, kind, since.isoformat()),
            target=f"{super_pod.name} of pool {super_pod.pool}",
            summary=f"{evidence_of(alike)} Nothing was isolated for this.",
            next_step=alike[0].next_step,
        )
        for (kind, since), alike in together.items()
    ]
