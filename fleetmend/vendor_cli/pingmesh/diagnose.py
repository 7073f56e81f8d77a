"""`fleetmend pingmesh diagnose`: judges copied files, with no Temporal, cluster or config."""

import gc
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from fleetmend.cli.options import json_option
from fleetmend.contracts.pingmesh import PingFinding, Verdict
from fleetmend.contracts.text import some
from fleetmend.diagnosis.pingmesh.advice import npus
from fleetmend.diagnosis.pingmesh.grid import finding_lines, grid
from fleetmend.diagnosis.pingmesh.judging import judge
from fleetmend.diagnosis.pingmesh.sorting import SuperPodLogs, sort_results
from fleetmend.diagnosis.pingmesh.topology import UnreadableResults
from fleetmend.vendor_cli.pingmesh.folder import Folder, read_folder

_MOST_SKIPPED = 10


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--rounds", type=click.IntRange(1, 10), default=3, show_default=True, help="How many in a row confirm a fault."
)
@json_option
def diagnose(directory: Path, rounds: int, as_json: bool) -> None:
    """Find the faults in copied pingmesh logs and CSVs.

    DIR and its subfolders may also hold the super-pod-<id>, pingmesh-fault-<node> and statistic-fault-info
    ConfigMaps. The exit code is 0 whenever the files could be judged, whatever is found.
    """
    # A full mesh makes many small tuples and no cycles. Looking for some takes a fifth of the time.
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)
    folder = read_folder(directory, rounds)
    pods, unplaced = sort_results(folder.logs, folder.csvs, folder.topologies)
    folder.skipped |= unplaced
    if not any(results.rounds for pod in pods for results in pod.results.values()):
        raise UnreadableResults(_why_nothing(directory, folder, pods))
    judged = [(pod, _judge(pod, rounds)) for pod in pods]
    click.echo(json.dumps(_document(folder, judged), indent=2) if as_json else "\n".join(_lines(folder, judged)))


def _judge(pod: SuperPodLogs, rounds: int) -> Verdict:
    verdict = judge(pod.results, pod.topology, rounds=rounds)
    findings = tuple(finding.model_copy(update={"super_pod": pod.id}) for finding in verdict.findings)
    return verdict.model_copy(update={"findings": findings})


def _why_nothing(directory: Path, folder: Folder, pods: list[SuperPodLogs]) -> str:
    lines = [f"Nothing in {directory} could be judged."]
    if begun := [node for pod in pods for node in pod.results]:
        lines.append(f"The results of {some(begun)} hold no complete round. Is pingmesh on in pingmesh-config?")
    elif folder.topologies or folder.isolations:
        lines.append("It holds ConfigMaps or topology, but no results.")
    elif not folder.skipped:
        lines.append("It is empty, or holds no pingmesh logs or CSVs.")
    lines += _skipped(folder)
    lines.append(
        "Next: copy <nodename>.log from /user/mind-cluster/pingmesh on each node, "
        "or the ping_result_<server>.csv files from the shared storage."
    )
    return "\n".join(lines)


def _is_fault(finding: PingFinding, verdict: Verdict) -> bool:
    """What began in the last round or two may be a blip. What fills a short copy is the best that it can show."""
    held = [node.judged for name, node in verdict.nodes.items() if name == finding.node and node.judged]
    return finding.confirmed or finding.rounds >= max(held or [node.judged for node in verdict.nodes.values()])


def _document(folder: Folder, judged: list[tuple[SuperPodLogs, Verdict]]) -> dict[str, Any]:
    findings = [(each, _is_fault(each, verdict)) for _, verdict in judged for each in verdict.findings]
    return {
        "findings": [each.model_dump(mode="json") for each, is_fault in findings if is_fault],
        "too_recent": [each.model_dump(mode="json") for each, is_fault in findings if not is_fault],
        "not_measured": [
            *dict.fromkeys(sentence for _, verdict in judged for sentence in verdict.not_measured),
            *_without_results(folder, judged),
        ],
        "isolated": [
            {"node": each.node, "npus": each.npus, "sender": each.sender, "fault_id": each.fault_id}
            | {"code": each.code, "level": each.level, "file": name}
            for name, isolations in folder.isolations.items()
            for each in isolations
        ],
        "super_pods": [
            {"id": pod.id}
            | verdict.model_dump(mode="json", exclude={"findings": True, "nodes": {"__all__": {"newest_at": True}}})
            for pod, verdict in judged
        ],
        "skipped": [{"file": name, "reason": reason} for name, reason in sorted(folder.skipped.items())],
    }


def _lines(folder: Folder, judged: list[tuple[SuperPodLogs, Verdict]]) -> Iterator[str]:
    for index, (pod, verdict) in enumerate(judged):
        if index:
            yield ""
        name = f"SuperPoD {pod.id}" if pod.id else "Nodes without topology"
        yield f"{name}: {verdict.generation or 'no'} probes, {len(pod.results)} of {len(verdict.nodes)} nodes read"
        yield from ("", *grid(verdict), "")
        yield from finding_lines(verdict.findings) if verdict.findings else ["No fault in what was measured."]
        yield from _section("Not measured", list(verdict.not_measured))
    yield from _section("Also not measured", _without_results(folder, judged))
    yield from _section("Already isolated", _isolated(folder))
    yield from _section("Skipped", _skipped(folder))


def _section(title: str, lines: list[str]) -> list[str]:
    return ["", title, *(f"   {line}" for line in lines)] if lines else []


def _without_results(folder: Folder, judged: list[tuple[SuperPodLogs, Verdict]]) -> list[str]:
    idle = folder.topologies.keys() - {pod.id for pod, _ in judged}
    return [f"SuperPoD {key}: its topology is here, but no results of its nodes." for key in sorted(idle)]


def _isolated(folder: Folder) -> list[str]:
    lines = [
        f"{each.node} {npus(each.npus)}: {each.level}, from {each.sender} ({name})"
        for name, isolations in folder.isolations.items()
        for each in isolations
    ]
    return lines or ([f"Nothing, according to {some(folder.isolations)}."] if folder.isolations else [])


def _skipped(folder: Folder) -> list[str]:
    lines = [f"{name}: {reason}" for name, reason in sorted(folder.skipped.items())]
    more = len(lines) - _MOST_SKIPPED
    return lines[:_MOST_SKIPPED] + ([f"and {more} more files"] if more > 0 else [])
