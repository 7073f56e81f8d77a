"""What an intake and the shadow ledger need to know of the config, and their dealings with the breaker."""

import asyncio
from datetime import UTC, datetime

from temporalio import activity
from temporalio.client import WithStartWorkflowOperation
from temporalio.common import WorkflowIDConflictPolicy

from fleetmend.activities.errors import Transient
from fleetmend.activities.guard.leases import reaching_the_guard
from fleetmend.activities.kinds import read, write
from fleetmend.client.connection import TIMEOUT
from fleetmend.client.guard import noted, post
from fleetmend.config.policy import intake_rules, shadow_rules
from fleetmend.config.settings import Config
from fleetmend.contracts.guard import BREAKER, GuardMessage, Pause, Reply
from fleetmend.contracts.guard_status import GuardStatus
from fleetmend.contracts.intake import IntakeRules, ShadowRules, ShadowStatus
from fleetmend.contracts.names import SHADOW, shadow_id

_MOST_LOOKS = 20


class IntakeActivities:
    """These run on the runbooks' own queue, after which the shadow is named."""

    def __init__(self, config: Config, workflow_queue: str, guard: str, *, serves_every_site: bool = False) -> None:
        self._config, self._queue, self._guard = config, workflow_queue, guard
        self._here = {"is_served_here": serves_every_site}

    @read
    async def read_intake_rules(self, pool: str) -> IntakeRules:
        return intake_rules(self._config, pool, self._queue).model_copy(update=self._here)

    @read
    async def read_shadow_rules(self) -> ShadowRules:
        return shadow_rules(self._config, datetime.now(UTC))

    @read
    async def tell_shadow(self, message: GuardMessage) -> Reply | None:
        """It is `read`, since the fleet and the real budget are left as they are."""
        start: WithStartWorkflowOperation[None, None] = WithStartWorkflowOperation(
            SHADOW,
            id=shadow_id(self._queue),
            task_queue=self._queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            static_summary="What the budget would see if observe mode acted on alerts. `fleetmend status` shows it.",
        )
        with reaching_the_guard():
            reply = await activity.client().execute_update_with_start_workflow(
                "tell", message, start_workflow_operation=start, rpc_timeout=TIMEOUT
            )
        return Reply.model_validate(reply) if reply else None

    @write
    async def trip_breaker(self, reason: str) -> None:
        """Returns once the guard shows it, so that a later look can tell that a person has reset it."""
        message = GuardMessage(guard=self._guard, event=Pause(reason=reason, by=BREAKER, at=datetime.now(UTC)))
        with reaching_the_guard():
            await post(activity.client(), self._guard, [message])
        for look in range(_MOST_LOOKS):
            await asyncio.sleep(0.05 * look)
            if await self.is_breaker_tripped(False):
                return
        raise Transient("guard_silent", "The guard has not noted that the breaker is tripped.")

    @read
    async def is_breaker_tripped(self, in_the_shadow: bool) -> bool:
        with reaching_the_guard():
            if in_the_shadow:
                shadow = await noted(activity.client(), shadow_id(self._queue), ShadowStatus)
                return shadow is not None and shadow.tripped
            guard = await noted(activity.client(), self._guard, GuardStatus)
        return guard is not None and any(pause.by == BREAKER for pause in guard.pauses)
