"""Does a case's fault while the gate holds its write, and says what becomes of that write."""

import asyncio
import random
import time
import uuid
from contextlib import suppress
from functools import partial

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.service import RPCError

from fleetmend.contracts.errors import NotAccepted, RunNotFound, TemporalUnavailable
from fleetmend.contracts.names import GUARD, TASK_QUEUE, intake_id
from fleetmend.contracts.nico import OUR_SOURCES
from fleetmend.contracts.records import record_id
from tests.chaos.evidence import Change
from tests.chaos.from_temporal import record_key
from tests.chaos.gate import AGAIN, DROP, TWICE
from tests.chaos.site import REQUEST_SECONDS

PERSON = "alice"
# Under the five seconds for which a worker waits for an Event, the least patient of its writes.
_GATHERING = 3
# Past the heartbeat's timeout and the whole watch for a doubtful call, so that another worker has sent it by then.
_FROZEN, _AWAKE = 42, 5
# Runs get this long to move on before the next freeze or restart, each of which stalls them all.
_AFTER_A_FREEZE, _AFTER_A_RESTART = 60, 25
_AFTER_A_NEW_GUARD = 10
_INVESTIGATION = 20
# Into the correlation window, so that the intake may or may not have read the alert.
_LONGEST_AFTER_AN_ALERT = 6
# For a wave in which too few runs reach their writes.
_LATEST_UPGRADE = 90
_ON_THE_WIRE = {
    "drop-request": (DROP,),
    "drop-reply": (DROP,),
    "duplicate-reply": (TWICE,),
    "duplicate-request": (AGAIN,),
    "403": (403,),
    "429": (429,),
    "5xx-before": (500, 502, 503, 504),
    "5xx-after": (500, 502, 503, 504),
}


class _NothingToReset(Exception):
    pass


class Faults:
    def __init__(self, client, temporal, workers, gateways):
        self._client, self._temporal, self._workers, self._gateways = client, temporal, workers, gateways
        self.strikes = []
        """When a process or the guard was struck, which hits every open run."""
        self._due, self._tasks, self._calm_until = None, [], 0

    def upgrade_from(self, release, aims):
        """At the write of one run, after up to half of the others have passed theirs."""

        async def upgrade():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._upgrade_is_due.wait(), _LATEST_UPGRADE)
                await asyncio.sleep(_GATHERING)
            self.strikes.append(time.time())
            release.kill() if self._old_worker_is_killed else release.terminate()
            self._upgrade_began.set()
            await release.stopped()
            self._workers.start()
            await self._workers.ready()
            release.replaced.set()

        dice = random.Random(aims[0].luck)
        self._writes_to_pass, self._old_worker_is_killed = dice.randint(0, len(aims) // 2), dice.random() < 0.5
        self._upgrade_is_due, self._upgrade_began = asyncio.Event(), asyncio.Event()
        self._spawn(upgrade())

    async def inflict(self, case):
        fault, began = case.aim.fault, time.time()
        if fault in _ON_THE_WIRE or fault == "delay-reply":
            case.hit_at = case.hit_at or began
            if fault in _ON_THE_WIRE:
                return case.dice.choice(_ON_THE_WIRE[fault])
            return await asyncio.sleep(case.dice.choice((REQUEST_SECONDS / 3, REQUEST_SECONDS + 2)))
        if fault == "upgrade":
            return await self._await_the_upgrade(case)
        if strike := self._of_all_runs(case):
            if began > self._calm_until or (fault, case.aim.write) == ("freeze", "last-look"):
                case.hit_at = await self._together(strike)
            return DROP if fault.startswith("kill") else None
        if await (self._to_its_keeper(case) if "-" in fault else getattr(self, f"_{fault}")(case)):
            case.hit_at = began
        return None

    async def _await_the_upgrade(self, case):
        self._writes_to_pass -= 1
        if self._writes_to_pass >= 0 or self._upgrade_began.is_set():
            return None
        self._upgrade_is_due.set()
        await self._upgrade_began.wait()
        case.hit_at = self.strikes[0]
        return DROP if self._old_worker_is_killed else None

    async def finish(self):
        """Waits for frozen workers to have had their chance to do harm."""
        await asyncio.gather(*self._tasks)

    def abandon(self):
        for task in self._tasks:
            task.cancel()

    def _of_all_runs(self, case):
        if case.aim.fault.endswith("-guard"):
            return partial(self._strike_the_guard, case)
        strikes = {"freeze": self._freeze, "restart-temporal": self._restart}
        return self._kill if case.aim.fault.startswith("kill") else strikes.get(case.aim.fault)

    async def _together(self, strike):
        async def gather_and_strike():
            await asyncio.sleep(_GATHERING)
            self._due, at = None, time.time()
            if await strike() is False:
                return None
            self.strikes.append(at)
            return at

        self._due = self._due or self._spawn(gather_and_strike())
        return await asyncio.shield(self._due)

    def _spawn(self, work):
        self._tasks.append(asyncio.create_task(work))
        return self._tasks[-1]

    async def _kill(self):
        self._gateways.kill()
        self._workers.kill()
        self._workers.start()

    async def _freeze(self):
        async def wake(frozen):
            await asyncio.sleep(_FROZEN)
            self._workers.wake(frozen)
            await asyncio.sleep(_AWAKE)
            self._workers.retire(frozen)

        self._calm_until = time.time() + _AFTER_A_FREEZE
        self._spawn(wake(self._workers.freeze()))
        self._workers.start()

    async def _restart(self):
        self._calm_until = time.time() + _AFTER_A_RESTART
        self._temporal.kill()
        self._spawn(self._temporal.start())

    async def _strike_the_guard(self, case):
        self._calm_until = time.time() + _AFTER_A_NEW_GUARD
        return await self._terminate_or_reset(case, GUARD)

    async def _to_its_keeper(self, case):
        """Its pool's intake, or its record."""
        if case.aim.fault.endswith("-record"):
            return await self._terminate_or_reset(case, record_id(record_key(case.subject)))
        if case.aim.write == "deliver":
            await asyncio.sleep(case.dice.uniform(0, _LONGEST_AFTER_AN_ALERT))
        return await self._terminate_or_reset(case, intake_id(TASK_QUEUE, case.subject.request.pool))

    async def _terminate_or_reset(self, case, workflow_id):
        handle = self._client.connection.temporal.get_workflow_handle(workflow_id)
        # It may be only just starting, as a record is at the cordon.
        for _ in range(2 * _GATHERING):
            with suppress(RPCError, _NothingToReset):
                await (handle.terminate() if case.aim.fault.startswith("terminate") else self._rewind(case, handle))
                return True
            await asyncio.sleep(0.5)
        return False

    async def _open_run(self, case):
        requests = filter(None, (case.subject.request, case.subject.child))
        found = []
        for request in requests:
            try:
                found += [request.run_id] * ((await self._client.status(request.run_id)).outcome is None)
            except (RunNotFound, TemporalUnavailable):
                continue
        return self._client.connection.temporal.get_workflow_handle(case.dice.choice(found)) if found else None

    async def _to_a_run(self, case, do):
        if (handle := await self._open_run(case)) is None:
            return False
        try:
            await do(handle)
        except (RPCError, NotAccepted, TemporalUnavailable, _NothingToReset):  # it has just ended, or begun
            return False
        return True

    async def _cancel(self, case):
        return await self._to_a_run(case, lambda handle: self._client.cancel(handle.id, by=PERSON))

    async def _terminate(self, case):
        case.cut_short = True
        return await self._to_a_run(case, lambda handle: handle.terminate())

    async def _reset(self, case):
        case.cut_short = True
        return await self._to_a_run(case, partial(self._rewind, case))

    async def _rewind(self, case, handle):
        events, temporal = (await handle.fetch_history()).events, self._client.connection.temporal
        tasks = [e.event_id for e in events if e.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED]
        if not tasks:
            raise _NothingToReset
        request = ResetWorkflowExecutionRequest(
            namespace=temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=handle.id),
            workflow_task_finish_event_id=case.dice.choice(tasks),
            request_id=str(uuid.uuid4()),
            reason="crash campaign",
        )
        await temporal.workflow_service.reset_workflow_execution(request)

    async def _cordon(self, case):
        if node := case.subject.node or case.subject.slurm_node:
            # A cordon on top of ours writes nothing, so a person takes a node over like this.
            if await asyncio.to_thread(lambda: node.unschedulable):
                await asyncio.to_thread(node.uncordon)
            await asyncio.to_thread(node.cordon)
        for host in case.subject.hosts:
            host.add_report(PERSON, "Investigating", ["PreventAllocations"])
            # A release does not end under it.
            asyncio.get_running_loop().call_later(_INVESTIGATION, host.remove_report, PERSON)
        return True

    async def _uncordon(self, case):
        subject = case.subject
        if (node := subject.node or subject.slurm_node) and await asyncio.to_thread(lambda: node.unschedulable):
            await asyncio.to_thread(node.uncordon)
            case.overridden = True
        for host in subject.hosts:
            for source in set(OUR_SOURCES) & set(host.reports):
                host.remove_report(source)
                subject.changes.append(Change(time.time(), host.id, by_us=False, blocked=False, marked=False))
                case.overridden = True
        return case.overridden
