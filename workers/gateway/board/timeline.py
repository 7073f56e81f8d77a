"""One run and its past, from its history: each status that it showed is an event there, and so is each answer."""

import contextlib
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.client import Client

from fleetmend.client.connection import TIMEOUT
from fleetmend.client.reading import open_details, stored_result
from fleetmend.client.signatures import Signatures
from fleetmend.contracts.names import STATUS_MEMO
from fleetmend.contracts.results import Answer, Phase
from fleetmend.workers.gateway.board.rows import Row, row_of
from fleetmend.workers.gateway.link import GatewayClient

_MOST_EVENTS = 10_000


@dataclass(frozen=True)
class TimelineEntry:
    at: datetime
    text: str = ""
    answer: Answer | None = None


@dataclass
class Stretch:
    """An unbroken stay in one phase."""

    phase: str
    began: datetime
    ended: datetime | None = None
    entries: list[TimelineEntry] = field(default_factory=list)


class Timeline:
    def __init__(self, started_at: datetime) -> None:
        self.stretches = [Stretch(Phase.QUEUED, started_at)]
        self.cut = False
        """Whether the history is longer than what was read."""

    def show(self, at: datetime, phase: str, summary: str) -> None:
        if phase != self.stretches[-1].phase:
            self.stretches[-1].ended = at
            self.stretches.append(Stretch(phase, at))
        entries = self.stretches[-1].entries
        if summary and summary != next((entry.text for entry in reversed(entries) if entry.text), None):
            entries.append(TimelineEntry(at, summary))

    def add(self, entry: TimelineEntry) -> None:
        self.stretches[-1].entries.append(entry)


async def read_run(client: GatewayClient, run_id: str, execution: str | None) -> tuple[Row, Timeline]:
    described, temporal = await client.require_run(run_id, execution), client.connection.temporal
    row, details = await row_of(described), dict[str, Any]()
    with client.connection.explaining_errors(run_id):
        if row.ended_at is None:
            details = await open_details(described)
        elif row.status.outcome and (result := await stored_result(temporal, run_id, row.execution)):
            details = result.details
        timeline = await _timeline(temporal, row, client.signatures)
    status = row.status.model_copy(update={"details": row.status.details | details})
    return replace(row, status=client.signatures.checked_run(status)), timeline


async def answer_to(client: GatewayClient, run_id: str, execution: str | None, gate: str) -> Answer | None:
    _, timeline = await read_run(client, run_id, execution)
    answers = (entry.answer for stretch in timeline.stretches for entry in stretch.entries)
    return next((answer for answer in answers if answer and answer.gate == gate), None)


async def _timeline(temporal: Client, row: Row, signatures: Signatures) -> Timeline:
    async def decoded(payload: Payload) -> Any:
        return (await temporal.data_converter.decode([payload]))[0]

    timeline = Timeline(row.started_at)
    handle = temporal.get_workflow_handle(row.status.run_id, run_id=row.execution)
    async for event in handle.fetch_history_events(rpc_timeout=TIMEOUT):
        at = event.event_time.ToDatetime(UTC)
        if event.event_id > _MOST_EVENTS:
            timeline.cut = True
            return timeline
        if event.event_id == 1:
            # After a Reset, the history begins before the execution does.
            timeline.stretches[0].began = at
        memo = event.workflow_properties_modified_event_attributes.upserted_memo.fields
        if STATUS_MEMO in memo and isinstance(shown := await decoded(memo[STATUS_MEMO]), dict):
            timeline.show(at, str(shown.get("phase")), str(shown.get("summary", "")))
        for payload in event.workflow_execution_update_completed_event_attributes.outcome.success.payloads:
            # A site's own runbook may have other updates.
            with contextlib.suppress(ValueError):
                answer = signatures.checked(Answer.model_validate(await decoded(payload)), row.status.run_id)
                timeline.add(TimelineEntry(answer.at, answer=answer))
        if event.HasField("workflow_execution_cancel_requested_event_attributes"):
            # Unlike an answer's name, this one has no mark of being verified.
            cause = event.workflow_execution_cancel_requested_event_attributes.cause
            timeline.add(TimelineEntry(at, f"Cancellation was requested{f' {cause}' if cause else ''}."))
    if row.ended_at:
        timeline.show(row.ended_at, Phase.DONE, row.status.summary)
    return timeline
