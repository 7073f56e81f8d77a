"""A guest that is reached through Kubernetes: each piece of work is one Job, pinned to the node."""

import json
from contextlib import suppress
from dataclasses import replace

from fleetmend.activities.errors import AdapterError
from fleetmend.activities.guest import wire
from fleetmend.activities.guest.agent.check import verdict
from fleetmend.activities.guest.agent.jobs import COPIES, FRESH_FOR
from fleetmend.activities.guest.base import AgentGuest, order_for, request_for
from fleetmend.activities.schedulers.kubernetes.client import Json, KubeApi
from fleetmend.activities.schedulers.kubernetes.job_runner import JobRunner
from fleetmend.activities.schedulers.kubernetes.job_specs import agent_task, check_task, job_name
from fleetmend.activities.schedulers.kubernetes.job_status import Attempt, Exit
from fleetmend.config.jobs import JobSettings
from fleetmend.contracts.backups import BackupSpec, CheckResult, Progress, Survey
from fleetmend.contracts.probes import Probe

_KILLED = 137
# A process that is stuck in a GPU's driver outlives its kill, and so does its container.
_TIME_TO_DIE = 30


class JobGuest(AgentGuest):
    def __init__(self, api: KubeApi, settings: JobSettings, node: str, *, observing: bool = False) -> None:
        self._observing = observing
        self._settings = settings
        self._node = node
        self._runner = JobRunner(api, settings, node)

    async def validate(self, command: str, check_id: str, timeout: float) -> CheckResult | Progress:
        task = check_task(self._settings, self._node, command, check_id, timeout)
        attempt = await self._runner.look(task)
        if attempt is None:
            return Progress(step="starting")
        if attempt.running_for > timeout + _TIME_TO_DIE:
            return CheckResult.model_validate(verdict(None, timeout, ""))
        if not attempt.ended:
            return Progress(step="running")
        if end := attempt.exit:
            # Kubernetes gives times in whole seconds.
            timed_out = end.status == _KILLED and end.seconds > timeout - 1.5
            return CheckResult.model_validate(verdict(None if timed_out else end.status, timeout, end.message))
        await self._runner.revive(task, attempt)
        return Progress(step="starting")

    async def survey(self, spec: BackupSpec, check_id: str, seconds: float | None = None) -> Survey | Progress:
        if spec.local_ssds:
            # A container sees only what it is given, so one Job finds out what to give the next.
            located = await self._ask(request_for("locate", spec, check_id=check_id))
            if isinstance(located, Progress):
                return located
            spec = spec.model_copy(update={"mounts": tuple(located["mounts"])})
        return await super().survey(spec, check_id, seconds)

    async def probe(self, check_id: str, seconds: float) -> Probe | Progress:
        seen = await super().probe(check_id, seconds)
        name = job_name(self._node, order_for("probe", check_id, seconds=seconds))
        if not isinstance(seen, Progress):
            # A later look is for a later state. Nor should a pool's inspection leave a pod on every node.
            await self._runner.delete(name)
        elif (attempt := await self._runner.find(name)) and attempt.running_for > seconds + _TIME_TO_DIE / 2:
            return Probe(smi_status=None, as_root=True)
        return seen

    async def stop(self, spec: BackupSpec) -> None:
        for operation in COPIES:
            await self._runner.delete(job_name(self._node, request_for(operation, spec)))

    async def _ask(self, request: Json) -> Json | Progress:
        task = agent_task(self._settings, self._node, request)
        task = replace(task, may_make_namespace=not (self._observing and request["operation"] == "probe"))
        attempt = await self._runner.look(task, fresh_for=FRESH_FOR)
        if attempt is None:
            return Progress(step="starting")
        if not attempt.ended:
            progress = await self._progress(attempt)
            if progress is None and request["operation"] == "back_up":
                # It waits for the early copy, whose work is then its own.
                with suppress(AdapterError):
                    early = await self._runner.find(job_name(self._node, request | {"operation": "copy_early"}))
                    progress = await self._progress(early)
            return progress or Progress(step="running")
        reply = _reply_in(attempt.exit)
        if reply is None:
            await self._runner.revive(task, attempt)
            return Progress(step="resuming")
        if "result" in reply:
            return dict(reply["result"])
        error = wire.error_in(reply)
        # An error is told once. One that may pass is tried again now, so that the next look has news.
        await (self._runner.replace(task, attempt) if error.retryable else self._runner.discard(attempt))
        raise error

    async def _progress(self, attempt: Attempt | None) -> Progress | None:
        """The last line of its log. That is a courtesy, for which the worker need not have the right."""
        with suppress(AdapterError, ValueError):
            if attempt is not None and attempt.pod and not attempt.ended:
                return Progress.model_validate(await self._runner.last_line(attempt))
        return None


def _reply_in(end: Exit | None) -> Json | None:
    if end and end.status == 0:
        with suppress(ValueError):
            return dict(json.loads(end.message))
    return None
