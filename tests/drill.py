"""A worker in the test's own process, on a real Temporal server, against a simulated fleet."""

import asyncio
import contextlib
import inspect
import json
import tarfile
import threading
import time
import uuid
from pathlib import Path

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.service import RPCError, RPCStatusCode

from fleetmend import Client, FaultReport
from fleetmend.config.settings import Config, merged
from fleetmend.contracts.nico_requests import NicoDiagnosis, NvlinkCheck
from fleetmend.workers.worker import running_worker

SPEEDUP = 3000
FILES = {"checkpoints/step 1.ckpt": b"weights" * 5000, "train.log": b"loss 1.9\n"}
REPORT = "reportHostAsFaulty"

# So long that a busy machine cannot trip them. A test of a deadline shortens that one.
PATIENT = dict.fromkeys(
    [
        "approval",
        "stuck_operation",
        "nothing_happened",
        "replacement_host",
        "automatic_restart",
        "recreate",
        "start",
        "drain",
        "jobs",
        "validation",
        "queue",
        "held",
    ],
    "4d",
) | {"request": "3s", "api": "12h"}  # 14 s: a call outlasts a stall, and one that is meant to fail is only slow
# 1.2 s. Only for a deadline that is meant to pass, with nothing that the test must do or see before it does.
SOON = "1h"


async def eventually(condition, seconds=60):
    began = time.monotonic()
    while True:
        found = condition()
        asks_a_server = inspect.isawaitable(found)
        if found := await found if asks_a_server else found:
            return found
        waited = time.monotonic() - began
        assert waited < seconds, f"still not so after {seconds} s: {condition}"
        # Twenty questions a second would take the processor from the run that is being waited for.
        await asyncio.sleep(min(0.1 + waited / 10, 0.25) if asks_a_server else 0.05)


def config_keys(fleet, *, pool=None, **keys):
    base = {"mode": "auto", "speedup": fleet.speedup, "deadlines": PATIENT}
    return merged(base | {"pools": {getattr(fleet, "pool", "sim"): merged(fleet.pool_config(), pool or {})}}, keys)


class Drill:
    def __init__(self, connection, fleet):
        self.fleet = fleet
        self.temporal = connection.temporal
        self.queue = f"fleetmend-{uuid.uuid4().hex}"
        self._connection, self._worker = connection, None
        self.use_guard(f"guard-{self.queue}")

    def use_guard(self, guard):
        self.guard, self.client = guard, Client(self._connection, self.queue, guard=guard)

    async def serve(self, *, sites=(), **keys):
        """Starts the worker, or replaces it by one with another config."""
        await self.stop_worker()
        config = Config.model_validate(config_keys(self.fleet, **keys))
        self._worker = contextlib.AsyncExitStack()
        await self._worker.enter_async_context(
            running_worker(self.temporal, config, sites=sites, task_queue=self.queue, guard=self.guard)
        )

    async def end_site_wide_runs(self):
        """Their ids are the same in every test, so this one would join a run that another left with no worker."""
        for model in (NicoDiagnosis, NvlinkCheck):
            for request in (model(), model(mode="observe")):
                try:
                    await self.temporal.get_workflow_handle(request.run_id).terminate()
                except RPCError as error:
                    if error.status is not RPCStatusCode.NOT_FOUND:
                        raise

    async def stop_worker(self):
        if self._worker is not None:
            await self._worker.aclose()
            self._worker = None

    async def start(self, vm, **request):
        if self._worker is None:
            await self.serve()
        return (await self.client.start(FaultReport(target=getattr(vm, "path", vm), **request))).run_id

    async def run(self, vm, **request):
        return await self.result(await self.start(vm, **request))

    async def result(self, run_id):
        async with asyncio.timeout(150):
            return await self.client.result(run_id)

    async def reaches(self, run_id, phase, saying=""):
        async def there():
            status = await self.client.status(run_id)
            assert status.outcome is None, status
            return status if status.phase == phase and saying in status.summary else None

        return await eventually(there)

    async def history(self, run_id):
        return await self.temporal.get_workflow_handle(run_id).fetch_history()

    async def reset(self, run_id, *, before, last=False):
        """Resets to the workflow task that scheduled the activity `before`, or ran it as a local one."""
        tasks = [task for name, task in activities_in(await self.history(run_id)) if name == before]
        task = tasks[-1 if last else 0]
        await self.temporal.workflow_service.reset_workflow_execution(
            ResetWorkflowExecutionRequest(
                namespace=self.temporal.namespace,
                workflow_execution=WorkflowExecution(workflow_id=run_id),
                workflow_task_finish_event_id=task,
                request_id=str(uuid.uuid4()),
                reason="test",
            )
        )


def activities_in(history):
    """Each one's name, and the event that completed the workflow task which called it."""
    for event in history.events:
        scheduled, marker = event.activity_task_scheduled_event_attributes, event.marker_recorded_event_attributes
        if scheduled.activity_type.name:
            yield scheduled.activity_type.name, scheduled.workflow_task_completed_event_id
        elif marker.marker_name == "core_local_activity":
            noted = json.loads(marker.details["data"].payloads[0].data)
            yield noted["activity_type"], marker.workflow_task_completed_event_id


def ending(result):
    return result.outcome, result.reason, result.node_state


def written(fleet):
    return [request.method for request in fleet.writes()]


def corrupt_backup(fleet):
    (piece,) = fleet.backups.rglob("files-*.tar")
    piece.write_bytes(piece.read_bytes().replace(b"loss 1.9", b"loss 9.9"))


def backed_up(location, pieces="files-*.tar"):
    """The files in a backup, by their paths in the guest, as Python's own tarfile reads them."""
    # The release that the crash campaign upgrades from writes format 1: a plain tree.
    tree = Path(location, "files")
    files = {Path("/", path.relative_to(tree)): path.read_bytes() for path in tree.rglob("*") if path.is_file()}
    for piece in sorted(Path(location).glob(f"data/{pieces}")):
        with tarfile.open(piece) as archive:
            files |= {Path("/", member.name): archive.extractfile(member).read() for member in archive}
    return files


def stall_backups(fleet, name="gpu-1"):
    """Until the event is set, this VM hangs up on its backup, though not on the checks before the drain."""
    go_on = threading.Event()
    fleet.on_ssh_session(lambda vm, given, _: go_on.is_set() or vm != name or b'"operation": "back_up", ' not in given)
    return go_on
