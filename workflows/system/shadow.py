"""Observe mode's stand-in for the guard. A thin shell; the judgement is in diagnosis/ledger/shadow.py."""

import asyncio
import contextlib
from datetime import timedelta

from temporalio import workflow

from fleetmend.activities.intake import IntakeActivities
from fleetmend.contracts.guard import GuardMessage, Reply
from fleetmend.contracts.intake import ShadowStatus
from fleetmend.contracts.names import SHADOW, STATUS_MEMO
from fleetmend.diagnosis.ledger.shadow import Books, Shadow

_LONGEST_HISTORY = 1000


@workflow.defn(name=SHADOW)
class ShadowGuard:
    @workflow.init
    def __init__(self, books: Books | None = None) -> None:
        self._books = books or Books(totals=ShadowStatus(since=workflow.now()), now=workflow.now())
        self._noted: ShadowStatus | None = None
        self._told = False

    @workflow.run
    async def run(self, books: Books | None = None) -> None:
        while workflow.info().get_current_history_length() < _LONGEST_HISTORY:
            shadow, self._told = await self._open(), False
            self._write_down(shadow)
            due = shadow.next_due()
            with contextlib.suppress(asyncio.TimeoutError):
                await workflow.wait_condition(lambda: self._told, timeout=due - workflow.now() if due else None)
        await workflow.wait_condition(workflow.all_handlers_finished)
        workflow.continue_as_new(self._books.model_dump(mode="json", exclude_defaults=True))

    @workflow.update
    async def tell(self, message: GuardMessage) -> Reply | None:
        shadow = await self._open()
        reply = shadow.apply(message.event, workflow.now()) if message.event else None
        self._write_down(shadow)
        self._told = True
        return reply

    async def _open(self) -> Shadow:
        rules = await workflow.execute_local_activity_method(
            IntakeActivities.read_shadow_rules, start_to_close_timeout=timedelta(seconds=30)
        )
        shadow = Shadow(self._books, lambda _: rules.limits, rules.assumed)
        shadow.advance(workflow.now())
        return shadow

    def _write_down(self, shadow: Shadow) -> None:
        if (status := shadow.status()) != self._noted:
            self._noted = status
            workflow.upsert_memo({STATUS_MEMO: status})
