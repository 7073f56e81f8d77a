"""Saving the probe and the logs before something erases them. It runs beside the other steps, and never ends a run."""

import asyncio
import json
from datetime import UTC, datetime
from typing import Any

from temporalio import workflow

from fleetmend.activities.guest.evidence import EvidenceActivities
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.probes import CaseOrder, EvidenceOrder
from fleetmend.diagnosis.gpus.display import probe_details
from fleetmend.workflows.engine.calls import PollRate, call, poll
from fleetmend.workflows.engine.context import current_run, run_key
from fleetmend.workflows.engine.ends import CallFailed, Overdue
from fleetmend.workflows.engine.tasks import abandon
from fleetmend.workflows.maintenance.guest import backup_spec
from fleetmend.workflows.maintenance.probing import Checkup


class Evidence:
    def __init__(self, node: str | None) -> None:
        self._run, self._node = current_run(), node
        self._saving: asyncio.Task[None] | None = None
        self._looks: list[object] = []
        self._saved_at: datetime | None = None

    def collect(self, vm: Machine, checkup: Checkup) -> None:
        """Of the latest look, once."""
        probe, health, policy = checkup.latest, checkup.health, self._run.policy
        if probe is None or health is None or any(health is each for each in self._looks):
            return
        self._looks.append(health)
        if policy.backup.destination is None:
            self._run.display.notes.append("Its logs were not saved: the pool has no backup.destination.")
            return
        folder = "evidence" if len(self._looks) == 1 else f"evidence/look-{len(self._looks)}"
        order = EvidenceOrder(
            pool=policy.pool,
            vm=vm,
            node=self._node,
            check_id=folder,
            patience=policy.waits.request,
            spec=backup_spec(vm, folder, paths=(), exclude=()),
            case=_case(vm, probe_details(probe, health)),
            hangs=probe.smi_status is None,
            seconds=0.7 * policy.waits.evidence.total_seconds(),
        )
        self._saving = asyncio.create_task(self._save(order))

    async def _save(self, order: EvidenceOrder) -> None:
        display, limit = self._run.display, self._run.policy.waits.evidence
        try:
            missing = await poll(EvidenceActivities.save_evidence, order, "Save the logs", limit, pace=PollRate.FAST)
        except CallFailed as failure:
            display.notes.append(f"Its logs were not saved: {failure.summary}")
        except Overdue:
            display.notes.append(f"Its logs were not saved in time. Some may be at {order.spec.location}.")
        else:
            display.details.setdefault("evidence_location", order.spec.location)
            self._saved_at = workflow.now()
            display.notes += [f"The saved logs are not whole: {'; '.join(missing)}."] if missing else []

    async def saved(self) -> None:
        if (saving := self._saving) is not None:
            await workflow.wait_condition(lambda: saving.done() or self._run.called_off)

    async def close_the_case(self, vm: Machine, checkup: Checkup, last_act: datetime | None) -> None:
        """For a machine that stays out with no provider to take it. What its guest cannot save, the worker does."""
        self.collect(vm, checkup)
        await self.saved()
        display = self._run.display
        is_whole = self._saved_at is not None and (last_act is None or self._saved_at > last_act)
        found = probe_details(checkup.latest, checkup.health) if checkup.latest and checkup.health else {}
        folder = f"{vm.name}-{workflow.info().workflow_start_time.astimezone(UTC):%Y%m%dT%H%M%S}Z-{run_key()}"
        order = CaseOrder(pool=self._run.policy.pool, vm=vm, case=None if is_whole else _case(vm, found), folder=folder)
        try:
            case = await call(EvidenceActivities.save_case_file, order, "Save the case file")
        except CallFailed as failure:
            display.notes.append(f"Its case file was not saved: {failure.summary}")
            return
        display.details |= {
            "bmc_events": case.events,
            "case_file": case.location or display.details["evidence_location"],
        }
        display.details.setdefault("evidence_location", case.location)
        display.notes.append(f"Its case file is {display.details['case_file']}.")

    async def stop(self) -> None:
        if self._saving is not None:
            await abandon(self._saving)


def _case(vm: Machine, found: dict[str, Any]) -> str:
    whose = {"run": workflow.info().workflow_id, "at": workflow.now().isoformat(), "machine": vm.identity}
    whose["so_far"] = " ".join(current_run().display.notes) or "Nothing has been tried."
    return json.dumps(whose | found, indent=1)
