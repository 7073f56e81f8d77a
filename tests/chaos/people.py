"""Those who would be there in earnest: an operator who starts and answers runs, and a technician who mends."""

import asyncio
import math
import random
import time
from contextlib import suppress

from fleetmend import ReleaseRequest, RestoreBackup
from fleetmend.contracts.errors import NotAccepted, RunNotFound, TemporalUnavailable
from tests.chaos.stories.subject import AFTER_ANY_RESEND

LOOK_EVERY = 2
_MOST_RELEASES = 12
# What an operator does about a run that ended badly.
_RUNS_AGAIN, _RETRIES, _RELEASES, _WAIVES = "runs again", "retries", "releases", "waives the restore"


class Operator:
    def __init__(self, client, case, release=None):
        self._client, self._case, self._release = client, case, release
        # To release at once is worth trying only where a restore may be owed.
        habits = (_RUNS_AGAIN, _RETRIES) * 2 + (_RELEASES, _WAIVES) * bool(case.subject.files)
        self._habit = random.Random(f"{case.aim.luck} habit").choice(habits)

    async def see_through(self, run_of_the_alert):
        """Takes it up if it ended badly, as a next step says to, and at last releases whatever is still held."""
        case, subject = self._case, self._case.subject
        if subject.prelude:
            await self._run(subject.prelude, approve=False)
        case.armed = True
        if subject.alerts and not await run_of_the_alert(case):
            return
        request = subject.request
        status = await (self._follow(request.run_id) if subject.alerts else self._run(request))
        if self._release:
            await self._release.replaced.wait()
            status = await self._follow(status.run_id)  # an end that was only a handover
        if subject.child:
            status = await self._retry(status) or status
            with suppress(RunNotFound):
                request, status = subject.child, await self._follow(subject.child.run_id)
        # Not after a Reset: that run goes on, and must tidy up or say that it has not.
        maybe_held = status.node_state == "held" or case.aim.fault == "terminate"
        if status.outcome.exit_code and not case.overridden and self._habit not in (_RELEASES, _WAIVES):
            status = await self._retry(status) or await self._run(request)
        if status.node_state == "held" or (maybe_held and status.outcome != "repaired"):
            await self._release_by_force()

    async def _retry(self, status):
        """None if it is not retried."""
        is_unfinished = status.outcome == "needs_human" or status.reason == "terminated"
        while self._habit == _RETRIES and is_unfinished and not self._case.overridden:
            try:
                await self._client.retry(status.run_id, by="ops")
            except TemporalUnavailable:
                await asyncio.sleep(LOOK_EVERY)
            except NotAccepted:
                break
            else:
                return await self._follow(status.run_id)
        return None

    async def _release_by_force(self):
        case = self._case
        case.forced_at = time.time()
        request = ReleaseRequest(target=case.subject.key, pool=case.subject.request.pool, force=True, reason="drill")
        for _ in range(_MOST_RELEASES):
            status = await self._run(request)
            if status.outcome == "repaired" or status.reason == "not_held":
                return
            if status.reason == "restore_owed" and self._habit == _WAIVES:
                case.waived_at, request = time.time(), request.model_copy(update={"no_restore": True})
            elif status.reason == "restore_owed":
                await self._run(RestoreBackup(target=request.target, pool=request.pool))
            await asyncio.sleep(5)

    @property
    def _is_on_the_release(self):
        return self._release and not self._release.replaced.is_set()

    async def _run(self, request, *, approve=True):
        while not (run_id := await self._start(request)):
            await asyncio.sleep(LOOK_EVERY)
        self._case.run_ids.add(run_id)
        return await self._follow(run_id, approve=approve)

    async def _start(self, request):
        if self._is_on_the_release:
            return await self._release.start(request)
        with suppress(TemporalUnavailable):
            return (await self._client.start(request)).run_id
        return None

    async def _follow(self, run_id, *, approve=True):
        while True:
            with suppress(TemporalUnavailable):
                if (status := await self._client.status(run_id)).outcome:
                    return status
                if status.gate:
                    await self._answer(run_id, status.gate, approve)
            await asyncio.sleep(LOOK_EVERY)

    async def _answer(self, run_id, gate, approve):
        verb, decision = "approve" if approve else "reject", {"by": "ops", "gate": gate.id}
        decision |= {} if approve else {"keep_out": True}
        if self._is_on_the_release:
            return await self._release.answer(run_id, verb, **decision)
        with suppress(NotAccepted, RunNotFound):  # it has no worker just now, or has just ended
            await getattr(self._client, verb)(run_id, **decision)
        return None


def mend_what_is_due(cases):
    for case in cases:
        subject = case.subject
        if subject.cure and subject.mended_at == math.inf:
            write, delay, mend = subject.cure
            # A fault may keep the run from ever getting as far as that write.
            due = min(case.tried.get(write, math.inf) + delay, (case.hit_at or math.inf) + 3 * AFTER_ANY_RESEND)
            if time.time() > due:
                subject.mended_at = time.time()
                mend()
