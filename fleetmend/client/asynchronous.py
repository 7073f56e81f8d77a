"""Starting, following and answering runs from asyncio code."""

from __future__ import annotations

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from temporalio.client import (
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from fleetmend.client.audit import Auditor, actions_of_start, entries_of_answer, local_user, read_audit
from fleetmend.client.connection import TIMEOUT, Connection, connect
from fleetmend.client.executions import Executions
from fleetmend.client.following import follow
from fleetmend.client.guard import inquire, noted, post
from fleetmend.client.history import history_of, history_of_all
from fleetmend.client.intake import Intakes
from fleetmend.client.open_runs import id_to_use
from fleetmend.client.reading import how_to_serve, status_of
from fleetmend.client.retrying import take_up
from fleetmend.client.signatures import Signatures
from fleetmend.contracts import names
from fleetmend.contracts.alerts import AlertLog, Batch
from fleetmend.contracts.answers import RejectDecision, answer_of
from fleetmend.contracts.errors import NotAccepted, RunNotFound
from fleetmend.contracts.guard import Event, GuardMessage, Pause, Resume
from fleetmend.contracts.guard_status import GuardStatus
from fleetmend.contracts.history import AuditEntry, History
from fleetmend.contracts.intake import Alerted, ShadowStatus
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.requests import Decision, ReleaseRequest, Request
from fleetmend.contracts.results import Answer, Hosting, Phase, Result, RunStatus
from fleetmend.contracts.text import inert, some
from fleetmend.contracts.waiting import Backlog, Choice, Chosen, TypedNames, WaitingFault

if TYPE_CHECKING:
    from fleetmend.config.settings import Config

_MOST_DESCRIBED = 100


class Client:
    """Make one with `await Client.connect()`."""

    _signs = False
    """Set by a gateway, for the names that it has authenticated."""

    def __init__(
        self,
        connection: Connection,
        task_queue: str = names.TASK_QUEUE,
        hosting: Hosting | None = None,
        guard: str = names.GUARD,
    ) -> None:
        self.connection = connection
        self._temporal = connection.temporal
        self._task_queue = task_queue
        self._guard = guard
        self._intakes = Intakes(connection.temporal, task_queue)
        self._executions = Executions(connection.temporal, guard)
        self._memo = {names.HOST_MEMO: hosting} if hosting else {}

    @classmethod
    async def connect(cls, config: Config | str | Path | None = None, *, address: str | None = None) -> Self:
        """Reads `config`, or FLEETMEND_CONFIG, only to find Temporal. `address` outranks it."""
        # Here, because building the config's models would add a third to the time that `import fleetmend` takes.
        from fleetmend.config.loading import load_temporal_only

        if config is None or isinstance(config, str | Path):
            config = load_temporal_only(Path(config) if config else None)
        if address is not None:
            config = config.model_copy(update={"temporal": config.temporal.model_copy(update={"address": address})})
        return cls(await connect(config))

    async def start(self, request: Request, *, by: str | None = None) -> RunStatus:
        """Starts a run, or joins the one that is open for the same target (`details["joined_open_run"]`)."""
        by = Decision(by=by or (request.by if isinstance(request, ReleaseRequest) else None) or local_user()).by
        if isinstance(request, ReleaseRequest):
            request = request.model_copy(update={"by": by})
        run_id = await id_to_use(self._temporal, request)
        joined = not await self._begin(request, run_id, {})
        raw = request.model_dump(mode="json", exclude_none=True)
        if joined:
            # If it has ended this very moment, its result is still the answer.
            with contextlib.suppress(RPCError):
                await self._temporal.get_workflow_handle(run_id).signal("join", raw, rpc_timeout=TIMEOUT)
        status = await self.status(run_id)
        if request.mode is not Mode.OBSERVE:
            note = ": ".join(map(str, filter(None, [request.runbook, raw.get("reason")])))
            actions = ("joined",) if joined else actions_of_start(request.runbook, raw)
            await self._auditor.note(by, *actions, target=request.subject, run=status.name, note=note)
        return status.model_copy(update={"details": status.details | {"joined_open_run": joined}})

    async def start_once(self, request: Request, *, episode: str) -> bool:
        """Starts a run, unless the target's latest was started for this episode. False while another is open."""
        run_id = await id_to_use(self._temporal, request)
        with contextlib.suppress(RunNotFound), self.connection.explaining_errors(run_id):
            latest = await self._temporal.get_workflow_handle(run_id).describe(rpc_timeout=TIMEOUT)
            if await latest.memo_value(names.EPISODE_MEMO, None) == episode:
                return True
            if latest.close_time is None:
                return False
        return await self._begin(request, run_id, {names.EPISODE_MEMO: episode})

    async def start_mandated(self, request: Request, alerted: Alerted, run_id: str) -> None:
        """The only run that this id will have, however many workers ask. A retry takes that one up."""
        await self._begin(request, run_id, {names.ALERTED_MEMO: alerted}, WorkflowIDReusePolicy.REJECT_DUPLICATE)

    async def _begin(
        self,
        request: Request,
        run_id: str,
        memo: Mapping[str, object],
        reuse: WorkflowIDReusePolicy = WorkflowIDReusePolicy.ALLOW_DUPLICATE,
    ) -> bool:
        with self.connection.explaining_errors(), contextlib.suppress(WorkflowAlreadyStartedError):
            await self._temporal.start_workflow(
                request.runbook,
                request.model_dump(mode="json", exclude_none=True),
                id=run_id,
                id_reuse_policy=reuse,
                task_queue=self._task_queue,
                memo={names.STATUS_MEMO: {"target": request.subject}, **self._memo, **memo},
                static_summary=f"{request.runbook} for `{request.subject or 'the site'}`",
                static_details=names.UI_GUIDE,
                rpc_timeout=TIMEOUT,
            )
            return True
        return False

    async def run(self, request: Request) -> Result:
        """Starts or joins a run, and waits for its result, whatever the outcome."""
        return await self.result((await self.start(request)).run_id)

    async def retry(self, run_id: str, *, by: str | None = None, no_backup: bool = False) -> RunStatus:
        """Takes up a run that ended needs_human or was terminated, where it stopped. Nothing is sent twice."""
        who, hosting = Decision(by=by or local_user()).by, self._memo.get(names.HOST_MEMO)
        with self.connection.explaining_errors():
            run_id = await take_up(
                self._executions, run_id, self._task_queue, hosting, by=inert(who, 100), no_backup=no_backup
            )
        status = await self.status(run_id)
        await self._auditor.note(who, "retried", *["waived"] * no_backup, target=status.target, run=status.name)
        return status

    async def result(self, run_id: str) -> Result:
        """Waits for a run to end. One that gave way to another run gets that run's result."""
        async for status in follow(self._temporal, self._as_left, run_id, only_its_end=True):
            last = status
        return last.result()

    async def follow(self, run_id: str) -> AsyncIterator[RunStatus]:
        """The run's status whenever it is seen to change, the last one with its outcome."""
        async with contextlib.aclosing(follow(self._temporal, self._as_left, run_id)) as changes:
            async for status in changes:
                yield status

    async def status(self, run_id: str) -> RunStatus:
        """Needs no worker. Until the run ends, its details say only its evidence and what it is waiting for.

        A run's id means its latest execution; `RunStatus.name` means that one. `node_state` is the node's state now.
        """
        status = await self._as_left(run_id)
        with self.connection.explaining_errors():
            return (await self._executions.as_they_stand([status]))[0]

    async def _as_left(self, name: str) -> RunStatus:
        with self.connection.explaining_errors(name):
            status = await self._executions.status(name)
        if status is None:
            raise RunNotFound(f"There is no run {name} in {self.connection.description}.")
        return self.signatures.checked_run(status)

    @property
    def signatures(self) -> Signatures:
        return Signatures(self.connection.gateway)

    async def list(self, *, open_only: bool = False, limit: int = 50) -> list[RunStatus]:
        """Every open run, then up to `limit` recent ones, with few details. It can lag by a second."""
        ours = f"TaskQueue STARTS_WITH {names.quoted(self._task_queue)} AND WorkflowType NOT IN {names.NOT_RUNBOOKS}"
        with self.connection.explaining_errors():
            query = f"{ours} AND ExecutionStatus = 'Running'"
            runs = {
                e.run_id: await status_of(e) async for e in self._temporal.list_workflows(query, rpc_timeout=TIMEOUT)
            }
            if not open_only and limit > 0:
                query = f"{ours} AND ExecutionStatus != 'Running'"
                async for execution in self._temporal.list_workflows(query, limit=limit, rpc_timeout=TIMEOUT):
                    runs[execution.run_id] = await status_of(execution)
            return await self._executions.as_they_stand([*runs.values()])

    async def history(self, machine: str | None = None, *, since: datetime | None = None) -> History:
        """Every run of a machine, or of all, that its record still has. Needs no worker."""
        since = since and since.astimezone(UTC)
        with self.connection.explaining_errors():
            if machine is None:
                found = await history_of_all(self._temporal, since, await self.list(open_only=True))
            else:
                found = await history_of(self._temporal, machine, since)
        return self.signatures.checked_history(found)

    async def audit(self, *, since: datetime | None = None) -> Sequence[AuditEntry]:
        """Who did what, newest first. Needs no worker."""
        with self.connection.explaining_errors():
            return await read_audit(self._temporal, self.signatures, since and since.astimezone(UTC))

    @property
    def _auditor(self) -> Auditor:
        return Auditor(self._temporal, self.signatures if self._signs else None)

    async def with_errors(self, runs: Sequence[RunStatus]) -> Sequence[RunStatus]:
        """A list's runs, with the details of the first few that are at work: a list does not show a step's error."""
        resting = (Phase.AWAITING_APPROVAL, Phase.AWAITING_BUDGET)
        working = [run.run_id for run in runs if run.outcome is None and run.phase not in resting][:_MOST_DESCRIBED]
        fresh = dict(zip(working, await asyncio.gather(*map(self.status, working)), strict=True))
        return [run if run.outcome else fresh.get(run.run_id, run) for run in runs]

    async def approve(
        self,
        run_id: str,
        *,
        by: str | None = None,
        note: str | None = None,
        gate: str | None = None,
        no_backup: bool = False,
    ) -> Answer:
        """Says yes to the run's open question. `by` defaults to the local user; `no_backup` gives up the data."""
        decision = Decision(by=by or local_user(), note=note, gate=gate, no_backup=no_backup)
        return await self._decide("approve", run_id, decision)

    async def reject(
        self,
        run_id: str,
        *,
        by: str | None = None,
        note: str | None = None,
        gate: str | None = None,
        keep_out: bool = False,
    ) -> Answer:
        """Says no. The node goes back into service, unless `keep_out`."""
        rejection = RejectDecision(by=by or local_user(), note=note, gate=gate, keep_out=keep_out)
        return await self._decide("reject", run_id, rejection)

    async def cancel(
        self, run_id: str, *, by: str | None = None, note: str | None = None, keep_out: bool = False
    ) -> None:
        """Stops what has not begun. A report that has been sent is still followed to its end."""
        said = Decision(by=by or local_user(), note=note)
        run_id = (status := await self._require_open(run_id)).run_id
        reason = ": ".join(filter(None, [f"by {said.by}", said.note]))
        with self.connection.explaining_errors(run_id):
            if keep_out:
                await self._temporal.get_workflow_handle(run_id).signal("keep_out", rpc_timeout=TIMEOUT)
            await self._temporal.get_workflow_handle(run_id).cancel(reason=reason, rpc_timeout=TIMEOUT)
        why = "; ".join(filter(None, [said.note, "keep it out" * keep_out]))
        await self._auditor.note(said.by, "cancelled", target=status.target, run=status.name, note=why)

    async def guard(self, *, fresh: bool = False) -> GuardStatus | None:
        """Who holds which place in the budget, and every pause. None if no run has acted yet.

        It is what the guard last wrote down. With `fresh`, or many holders, the guard itself is asked.
        """
        with self.connection.explaining_errors():
            status = await noted(self._temporal, self._guard, GuardStatus)
        if fresh or (status is not None and status.unlisted):
            with contextlib.suppress(RPCError):
                return await inquire(self._temporal, self._guard, "status", GuardStatus) or status
        return status

    async def shadow(self) -> ShadowStatus | None:
        """What the budget would have seen, had observe mode acted on alerts. None if it has met none."""
        with self.connection.explaining_errors():
            return await noted(self._temporal, names.shadow_id(self._task_queue), ShadowStatus)

    async def pause(self, reason: str, *, by: str | None = None, pool: str | None = None) -> Pause:
        """Stops every disruption that has not begun. Repairs under way are followed, and their nodes return."""
        said = Decision(by=by or local_user(), note=reason)
        if not said.note:
            raise NotAccepted("A pause needs a reason.")
        await self._post(pause := Pause(reason=said.note, by=said.by, pool=pool, at=datetime.now(UTC)))
        await self._auditor.note(said.by, "paused", target=pool or "", note=said.note)
        return pause

    async def resume(
        self, reason: str | None = None, *, everything: bool = False, by: str | None = None
    ) -> Sequence[Pause]:
        """Lifts the pause with this reason, or the only one. One person's resume leaves another's pause."""
        who, status = Decision(by=by or local_user()).by, await self.guard(fresh=True)
        pauses = status.pauses if status else ()
        lifted = [pause for pause in pauses if everything or reason is None or pause.reason == reason]
        if pauses and not everything and len({pause.reason for pause in lifted}) != 1:
            reasons = "; ".join(repr(pause.reason) for pause in pauses)
            raise NotAccepted(f"Name the pause to lift by its exact reason, or use --all. Paused for: {reasons}.")
        if lifted:
            await self._post(Resume(reasons=tuple(pause.reason for pause in lifted), at=datetime.now(UTC)))
        for pause in lifted:
            await self._auditor.note(who, "resumed", target=pause.pool or "", note=pause.reason)
        return lifted

    async def deliver(self, batches: Iterable[Batch]) -> None:
        """Returns once Temporal holds these alerts."""
        with self.connection.explaining_errors():
            await self._intakes.deliver(batches)

    async def alerts(self) -> dict[str | None, AlertLog]:
        """What became of recent alerts, by pool; None has those that no route took. Needs no worker."""
        with self.connection.explaining_errors():
            return await self._intakes.logs()

    async def backlogs(self) -> dict[str, Backlog]:
        """How many faults wait with no run, by pool. Needs no worker."""
        with self.connection.explaining_errors():
            return await self._intakes.backlogs()

    async def waiting_faults(self) -> Sequence[WaitingFault]:
        """Every fault that was acknowledged and has no run. If there are any, it takes a worker to list them."""
        return await self._intakes.all_waiting(await self.backlogs())

    async def start_faults(
        self,
        machines: Sequence[str] = (),
        *,
        causes: Sequence[str] = (),
        pool: str | None = None,
        by: str | None = None,
    ) -> Chosen:
        """Gives stopped faults their runs: those that match all that is given, and with nothing, all."""
        return await self._choose("start", machines, causes, pool, by)

    async def discard_faults(
        self,
        machines: Sequence[str] = (),
        *,
        causes: Sequence[str] = (),
        pool: str | None = None,
        by: str | None = None,
    ) -> Chosen:
        """Forgets stopped faults, which are chosen as for `start_faults`."""
        return await self._choose("discard", machines, causes, pool, by)

    async def _choose(
        self,
        action: Literal["start", "discard"],
        machines: Sequence[str],
        causes: Sequence[str],
        pool: str | None,
        by: str | None,
    ) -> Chosen:
        who = Decision(by=by or local_user()).by
        choice = Choice.model_validate(
            {"action": action, "by": inert(who, 100), "machines": machines, "causes": causes}
        )
        # Listed first, because with no worker an update that times out may still be applied later.
        stopped = [each for each in await self.waiting_faults() if each.needs_a_person and pool in (None, each.pool)]
        named, pools = TypedNames(choice.machines), {each.pool for each in stopped if each.pool}
        found = {typed for each in stopped for typed in named.of(each.target or "", each.tried.values())}
        if unknown := set(choice.machines) - found:
            raise NotAccepted(f"Nothing was done: no fault is stopped on {some(unknown)}. See `fleetmend faults`.")
        try:
            with self.connection.explaining_errors():
                chosen = [await self._intakes.decide(each, choice) for each in sorted(pools)]
        except WorkflowUpdateRPCTimeoutOrCancelledError:
            raise NotAccepted("That may not have reached the intake. See `fleetmend faults`.") from None
        if not any(each.faults for each in chosen):
            raise NotAccepted("No stopped fault matches all that was given. `fleetmend faults` lists them.")
        which = "; ".join(filter(None, [pool and f"pool {pool}", *causes, f"{sum(e.faults for e in chosen)} in all"]))
        done = "started_faults" if action == "start" else "discarded_faults"
        await self._auditor.note(who, done, target=" ".join(machines), note=which)
        return Chosen(**{key: sum(getattr(each, key) for each in chosen) for key in Chosen.model_fields})

    async def wake_guard(self) -> None:
        await self._post(None)

    async def _post(self, event: Event | None) -> None:
        with self.connection.explaining_errors():
            await post(self._temporal, self._guard, [GuardMessage(guard=self._guard, event=event)])

    async def has_worker(self, run_id: str) -> bool:
        """Whether a live worker answers for this run."""
        try:
            await self._temporal.get_workflow_handle(run_id).query("status", rpc_timeout=TIMEOUT)
        except RPCError:
            return False
        return True

    async def _decide(self, update: str, run_id: str, decision: Decision) -> Answer:
        status = await self._require_open(run_id)
        run_id = status.run_id
        # Asked first, because an update that times out may still be applied later.
        if not await self.has_worker(run_id):
            raise NotAccepted(f"No worker is serving {run_id}, so it cannot take an answer. {how_to_serve(status)}")
        handle, prefix = self._temporal.get_workflow_handle(run_id), ""
        if self._signs and (gate := status.gate) and decision.gate in (None, gate.id):
            decision = decision.model_copy(update={"gate": gate.id})
            expected = answer_of(gate, decision, datetime.now(UTC), approved=update == "approve")
            prefix = f"{names.SIGNED_UPDATE}{self.signatures.of(expected, run_id)}-"
        try:
            with self.connection.explaining_errors(run_id):
                answer: Answer = await handle.execute_update(
                    update,
                    decision.model_dump(exclude_defaults=True),
                    id=f"{prefix}{uuid.uuid4()}",
                    result_type=Answer,
                    rpc_timeout=TIMEOUT,
                )
        except RunNotFound:
            raise NotAccepted(f"Run {run_id} has just ended.") from None
        except WorkflowUpdateFailedError as error:
            raise NotAccepted(getattr(error.cause, "message", str(error.cause))) from None
        except WorkflowUpdateRPCTimeoutOrCancelledError:
            raise NotAccepted(f"The answer may not have reached {run_id}; look at its status.") from None
        await self._auditor.write(entries_of_answer(answer, status.target, status.name))
        return self.signatures.checked(answer, run_id)

    async def _require_open(self, run_id: str) -> RunStatus:
        status = await self.status(run_id)
        if status.outcome:
            raise NotAccepted(f"Run {run_id} has already ended: {status.outcome}.")
        return status
