"""One run as text, for the terminal and for whoever follows a notification's link."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import click

from fleetmend.contracts.durations import moment, spoken
from fleetmend.contracts.names import ROLL
from fleetmend.contracts.results import Gate, Outcome, RunStatus
from fleetmend.contracts.text import Row, aligned, one_line, printable, shortened
from fleetmend.diagnosis.gpus.display import probe_lines
from fleetmend.diagnosis.nico.display import diagnosis_lines

_COLOURS = {
    Outcome.REPAIRED: "green",
    Outcome.DONE: "green",
    Outcome.NEEDS_HUMAN: "red",
    Outcome.REFUSED: "red",
    Outcome.STOPPED: "yellow",
}


def question(gate: Gate) -> str:
    rows = [
        ("Action", gate.action),
        ("Doubt", gate.doubt and f"{gate.doubt} That is why it asks, in any mode."),
        ("Machine", gate.identity),
        ("At risk", gate.data_at_risk),
        ("Answer by", f"{moment(gate.expires_at)}; silence is a no"),
    ]
    return "\n".join(aligned(rows))


def report(status: RunStatus, link: str | None = None) -> str:
    details = status.details
    heading = f"{status.outcome} ({status.reason})" if status.outcome else str(status.phase)
    colour = _COLOURS.get(status.outcome) if status.outcome else "cyan"
    lines = [f"{click.style(heading, bold=True, fg=colour)}: {one_line(status.summary)}"]
    lines += [f"  {number}. {one_line(step)}" for number, step in enumerate(details.get("plan", ()), 1)]
    lines += finding_lines(details)
    if status.gate:
        lines.append(question(status.gate))
    rows = [
        ("Now", details.get("progress") if details.get("progress") != details.get("error") else None),
        ("Failing", failing(status)),
        ("Cancel", "requested" if details.get("cancel_requested") else None),
        ("Served by", details.get("served_by")),
        ("Run", status.run_id),
        ("Execution", status.name if status.execution else None),
        ("Gate", status.gate.id if status.gate else None),
        ("Target", status.target),
        ("Pool", status.pool),
        ("Started", moment(status.started_at) if status.started_at else None),
        *_facts(status),
    ]
    lines += ["", *aligned([*rows, ("Temporal UI", link)])]
    if status.next_step:
        lines += ["", f"{click.style('Next:', bold=True)} {printable(status.next_step)}"]
    return "\n".join(lines)


def finding_lines(details: Mapping[str, Any]) -> list[str]:
    return probe_lines(details) or diagnosis_lines(details)


def failing(status: RunStatus) -> str | None:
    """The error that the step in hand is being tried again for."""
    if status.outcome:
        return None
    error, since = status.details.get("error"), status.details.get("error_since")
    error = error and shortened(error, 400)
    return f"since {moment(datetime.fromisoformat(since))}: {error}" if error and since else error


def _facts(status: RunStatus) -> list[Row]:
    details, backup = status.details, status.details.get("backup", {})
    node = "held out of service" if status.node_state == "held" else status.node_state
    then = f" now; it was {status.node_state_at_end} when this run ended" if status.node_state_at_end else ""
    then = "; this run did not touch it" if status.node_state_at_end == "untouched" else then
    rows: list[Row] = [("Node", node + then)] if status.runbook != ROLL else []
    rows += [("" if index else "Evidence", text) for index, text in enumerate(details.get("evidence", ()))]
    rows += [("Approved by" if a["approved"] else "Rejected by", _answer(a)) for a in details.get("approvals", ())]
    rows += [("Backup", backup.get("location")), *(("Warning", text) for text in backup.get("warnings", ()))]
    rows += [("Logs saved", details.get("evidence_location"))]
    rows += [("" if index else "BMC's log", text) for index, text in enumerate(details.get("bmc_events", ()))]
    rows += [("Left out", "; ".join(backup.get("left_out", ()))), ("Restore owed", details.get("restore_owed"))]
    rows += [("" if index else "Operations", _operation(op)) for index, op in enumerate(details.get("operations", ()))]
    speedup = details.get("speedup")
    return [*rows, ("Cloud Logging", details.get("logging_query")), ("Speedup", speedup and f"{speedup:g} (a drill)")]


def _answer(answer: dict[str, Any]) -> str:
    who = f"{answer['by']}{'' if answer['verified'] else ' (unverified)'}"
    return (
        who
        + (", with no backup" if answer.get("no_backup") else "")
        + (", to be kept out" if answer.get("keep_out") else "")
        + (f": {answer['note']}" if answer["note"] else "")
    )


def _operation(operation: dict[str, Any]) -> str:
    began, ended = (
        datetime.fromisoformat(t) if (t := operation.get(key)) else None for key in ("inserted_at", "ended_at")
    )
    took = f" after {spoken(ended - began)}" if began and ended and ended > began else ""
    state = operation.get("error_code") or operation["status"]
    return f"{moment(began) if began else 'time unknown'}  {operation['type']}: {state}{took}"
