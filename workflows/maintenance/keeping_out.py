"""A person's --keep-out, in runbooks that may not have taken the machine out yet when it comes."""

from collections.abc import Coroutine
from typing import Any, TypeVar

from temporalio import workflow

from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import End

T = TypeVar("T")

_NOT_OURS_TO_KEEP = ("node_deleted", "node_replaced", "overridden", "taken_over", "already_running", "opted_out")


def is_to_be_kept_out(end: End | None) -> bool:
    if end is not None and end.reason in _NOT_OURS_TO_KEEP:
        return False
    return current_run().keep_out and workflow.patched("keep-out-holds")


async def despite_a_cancel(step: Coroutine[Any, Any, T]) -> T:
    """The guard stops listening to a cancelled run's ask, but this ask is what the cancel was for."""
    run = current_run()
    cancelled, run.cancelled = run.cancelled, False
    try:
        return await step
    finally:
        run.cancelled |= cancelled
