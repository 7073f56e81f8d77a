"""Limits on the calls that workflows first try as local activities.

Each keeps one of the worker's few places for workflow tasks, so an API that is slow must not get them all. One that is
turned down here goes by its site's task queue.
"""

import asyncio
import time
from typing import Any

from temporalio import activity
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from fleetmend.activities.errors import NotYet

NEARBY = {
    "confirm_targets",
    "inspect_vms",
    "keep_marked",
    "list_workloads",
    "locate_node",
    "look_at_repair",
    "tell_guard",
}
"""Every worker registers these, since the SDK replays no history that has a local activity which it lacks."""
MOST_AT_ONCE = 12
_LONGEST_SECONDS, _SECONDS_OFF = 3, 60


class NearbyLimits(Interceptor):
    def __init__(self, *, serves_every_site: bool) -> None:
        self.room = MOST_AT_ONCE if serves_every_site else 0
        self.too_slow_until: dict[str, float] = {}

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _KeptShort(next, self)


class _KeptShort(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, limits: NearbyLimits) -> None:
        super().__init__(next)
        self._limits = limits

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        limits, name = self._limits, activity.info().activity_type
        if name not in NEARBY:
            return await super().execute_activity(input)
        if limits.room and time.monotonic() > limits.too_slow_until.get(name, 0):
            limits.room -= 1
            try:
                async with asyncio.timeout(_LONGEST_SECONDS):
                    return await super().execute_activity(input)
            except TimeoutError:
                limits.too_slow_until[name] = time.monotonic() + _SECONDS_OFF
            finally:
                limits.room += 1
        raise NotYet("not tried nearby")
