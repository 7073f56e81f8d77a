"""What this execution has done to a machine, for one that follows it after a Reset or a termination."""

from typing import Any

from temporalio import workflow

from fleetmend.contracts import memos
from fleetmend.contracts.acts import Checkpoint, Intent
from fleetmend.contracts.machines import Action, Machine, Operation
from fleetmend.contracts.names import CHECKPOINT_MEMO
from fleetmend.diagnosis.actions import with_operation


class Checkpoints:
    def __init__(self) -> None:
        self._last: Checkpoint | None = None

    @property
    def intents(self) -> tuple[Intent, ...]:
        return self._last.intents if self._last else ()

    def note(self, **fields: Any) -> None:
        """The first must give the `vm`."""
        known = dict(self._last) if self._last else {"run_started_at": workflow.info().workflow_start_time}
        if (checkpoint := Checkpoint(**known | fields)) != self._last:
            self._last = checkpoint
            memo = checkpoint.model_dump(mode="json", exclude_defaults=True)
            if checkpoint.backup and not memos.fits(memo, memos.RUN_CHECKPOINT):
                memo["backup"]["spec"].pop("exclude", None)  # a restore can do without it
            workflow.upsert_memo({CHECKPOINT_MEMO: memos.abridged(memo, memos.RUN_CHECKPOINT)})

    def note_test(self, vm: Machine, owed: int) -> None:
        self.note(vm=self._last.vm if self._last else vm, dcgm_owed=owed, tested=vm)

    def note_set_aside(self, vm: Machine, folder: str) -> None:
        self.note(vm=self._last.vm if self._last else vm, set_aside=folder)

    def forget(self, intent: Intent) -> None:
        self.note(intents=tuple(kept for kept in self.intents if kept != intent))

    def note_operation(self, action: Action, operation: Operation | None) -> None:
        """What became of the call, whoever made it. The provider may forget within the hour."""
        if operation is not None:
            self.note(intents=with_operation(self.intents, action, operation, workflow.now()))
