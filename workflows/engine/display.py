"""What a run shows of itself: search attributes and a memo for lists, and current details for Temporal's UI.

Steps write details and notes here, and never decide anything by them.
"""

from collections.abc import Callable
from typing import Any

from pydantic_core import to_jsonable_python
from temporalio import workflow

from fleetmend.contracts import memos, names
from fleetmend.contracts.results import Phase, RunStatus
from fleetmend.contracts.status_page import as_markdown

_SHOWN_WHILE_OPEN = ("evidence", "owner", "blocker")


class Display:
    def __init__(self, for_a_retry: Callable[[], dict[str, Any]]) -> None:
        """That goes into the memo too, which outlives a termination."""
        info = workflow.info()
        self.details: dict[str, Any] = {}
        """Goes into the result, however the run ends."""
        self.notes: list[str] = []
        """Sentences that follow the result's summary, however the run ends."""
        self.afterwards = ""
        """A sentence that follows the result's next step."""
        self.site_queue: str | None = None
        """Where its activities go, so that a worker can tell that nobody would serve them."""
        self._for_a_retry = for_a_retry
        self._warning = ""
        self.fields = RunStatus(
            run_id=info.workflow_id, runbook=info.workflow_type, target="", started_at=info.workflow_start_time
        )
        self._attributes: dict[str, str] = {}
        self._memo: dict[str, Any] = {}
        self._seconds: dict[Phase, float] = {}
        self._shown_at = info.workflow_start_time

    @property
    def status(self) -> RunStatus:
        return self.fields.model_copy(update={"details": to_jsonable_python(self.details)})

    def set(self, **fields: Any) -> None:
        """Changes the status; lists see that at the next `show`."""
        self.fields = self.fields.model_copy(update=fields)

    def warn(self, warning: str) -> None:
        """Stands in place of the next step for as long as the run is open."""
        self._warning = warning
        self.show(self.fields.phase, self.fields.summary)

    def show_again(self) -> None:
        """After a change to the details."""
        self.show(self.fields.phase, self.fields.summary, self.fields.next_step)

    def show(self, phase: Phase, summary: str, next_step: str = "") -> None:
        next_step = next_step or ("" if phase is Phase.DONE else self._warning)
        self._clock_in(phase)
        self.set(phase=phase, summary=summary, next_step=next_step)
        status = self.fields
        values = (status.runbook, status.target[:250], status.pool, phase, status.outcome)
        changed = {
            key: str(value)
            for key, value in zip(names.SEARCH_ATTRIBUTES, values, strict=True)
            if value and self._attributes.get(key.name) != value
        }
        if changed:
            workflow.upsert_search_attributes([key.value_set(value) for key, value in changed.items()])
            self._attributes |= {key.name: value for key, value in changed.items()}
        memo = status.model_dump(mode="json", exclude={"run_id", "runbook", "started_at", "details"})
        memo["details"] = to_jsonable_python(
            {key: self.details[key] for key in _SHOWN_WHILE_OPEN if key in self.details}
        )
        if memo != self._memo:
            self._memo = memo
            self.write_memo()
            workflow.logger.info("%s: %s", status.outcome or phase, summary)
        workflow.set_current_details(as_markdown(status))

    def write_memo(self) -> None:
        shown = memos.abridged(self._memo | {"site_queue": self.site_queue}, memos.RUN_STATUS)
        workflow.upsert_memo({names.STATUS_MEMO: shown | to_jsonable_python(self._for_a_retry())})

    def _clock_in(self, phase: Phase) -> None:
        spent, last = (workflow.now() - self._shown_at).total_seconds(), self.fields.phase
        self._seconds[last], self._shown_at = round(self._seconds.get(last, 0) + spent, 3), workflow.now()
        if phase is Phase.DONE:
            self.set(phase_seconds=dict(self._seconds))
