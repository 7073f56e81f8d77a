"""What a probe saw, for a result's details and as lines for the terminal and the board."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from fleetmend.contracts.probes import NodeFinding, Probe
from fleetmend.contracts.text import Row, aligned, some
from fleetmend.diagnosis.gpus.findings import Reading

_MOST_ROWS = 50
_MOST_OF_A_MACHINE = 8
_MOST_UNKNOWN = 500


def describe_probe(destination: str | None) -> str:
    saved = f", and save that, the kernel log and NVIDIA's bug report to {destination}" if destination else ""
    return f"Probe its GPUs, ports and disks{saved}."


def probe_details(probe: Probe | None, health: Reading) -> dict[str, Any]:
    return {
        "findings": [finding.model_dump(exclude_none=True) for finding in health.findings],
        "unknown": [each.what for each in health.unknown],
        "probe": probe and probe.model_dump(exclude_none=True),
    }


def pool_details(looks: Sequence[tuple[str, Probe | None, Reading]]) -> dict[str, Any]:
    """Bounded, so that a fault which every GPU has still fits in a result."""
    findings = [
        finding.model_dump(exclude_none=True) | {"machine": name}
        for name, _, health in looks
        for finding in health.findings[:_MOST_OF_A_MACHINE]
    ]
    unknown: dict[str, list[str]] = defaultdict(list)
    for name, _, health in looks:
        for each in health.unknown:
            unknown[each.what].append(name)
    said = [f"{some(names)}: {what}" for what, names in unknown.items()]
    return {"findings": findings, "unknown": said[:_MOST_UNKNOWN], "inspected": len(looks)}


def probe_lines(details: Mapping[str, Any]) -> list[str]:
    """A paragraph after an empty line. Nothing for a run that has not probed."""
    if "probe" not in details and "inspected" not in details:
        return []
    try:
        rows = [
            *_findings(details),
            *(_machine(Probe.model_validate(details["probe"])) if details.get("probe") else ()),
        ]
        rows += _under("Unknown", [str(what) for what in details.get("unknown", ())])
    except (ValidationError, TypeError):
        return []  # a site's own runbook may use these keys for something else
    return ["", *aligned(rows)] if rows else []


def _findings(details: Mapping[str, Any]) -> list[Row]:
    found = [(NodeFinding.model_validate(each), each.get("machine")) for each in details.get("findings", ())]
    return _under("Found", [f"{f'{where}: ' if where else ''}{each.kind}: {each.evidence}" for each, where in found])


def _machine(probe: Probe) -> Iterator[Row]:
    yield "Driver", probe.driver
    for index, gpu in enumerate(probe.gpus or ()):
        yield (
            f"GPU {index}",
            f"{gpu.name} at {gpu.bus or 'an unknown address'}, {gpu.uuid}, serial {gpu.serial or 'unknown'}",
        )
    yield from _under("Ports", [f"{p.name}: {p.link_layer}, {p.state}, {p.rate}" for p in probe.ports or ()])
    yield "Local SSDs", ", ".join(sorted((disk.name for disk in probe.disks or ()), key=lambda name: (len(name), name)))


def _under(label: str, texts: list[str]) -> list[Row]:
    more = [f"and {len(texts) - _MOST_ROWS} more; --json lists them"] if len(texts) > _MOST_ROWS else []
    return [("" if index else label, text) for index, text in enumerate(texts[:_MOST_ROWS] + more)]
