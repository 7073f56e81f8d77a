"""Machines' histories, in words and for a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence

from fleetmend.contracts.history import AuditEntry, MachineEvent, gave_node_back
from fleetmend.contracts.results import Answer, RunStatus

_COLUMNS = ("started_at", "ended_at", "target", "pool", "runbook", "outcome", "reason", "node_state", "faults")
_COLUMNS_TOO = ("actions", "host", "gpu_serials", "new_gpu_serials", "backup", "case_file", "answers", "summary", "run")


def standing(run: RunStatus) -> str:
    """In one word."""
    return "released" if gave_node_back(run) else run.outcome or run.phase


def describe_answer(answer: Answer) -> str:
    said = f"{'approved' if answer.approved else 'rejected'}{' with no backup' * answer.no_backup} by {answer.by}"
    return f"{said}: {answer.note}" if answer.note else said


def as_csv(events: Iterable[MachineEvent]) -> str:
    rows = (
        event.model_dump(mode="json")
        | {
            "faults": "; ".join(event.faults),
            "actions": "; ".join(sent.action for sent in event.actions),
            "gpu_serials": "; ".join(event.gpu_serials),
            "new_gpu_serials": "; ".join(event.new_gpu_serials),
            "answers": "; ".join(map(describe_answer, event.answers)),
            "run": event.name,
        }
        for event in events
    )
    return csv_of((*_COLUMNS, *_COLUMNS_TOO), rows)


def audit_as_csv(entries: Iterable[AuditEntry]) -> str:
    columns = [name for name in AuditEntry.model_fields if name != "signature"]
    return csv_of(columns, (entry.model_dump(mode="json") for entry in entries))


def csv_of(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    writer = csv.DictWriter(text := io.StringIO(), columns, extrasaction="ignore")
    writer.writeheader()
    writer.writerows({key: _no_formula(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def _no_formula(value: object) -> object:
    is_one = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_one else value
