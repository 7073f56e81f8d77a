"""Running a step beside others, and giving it up. asyncio's cancel alone is not enough in a workflow."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.exceptions import is_cancelled_exception

from fleetmend.workflows.engine.ends import End

T = TypeVar("T")

# Few and far between, since each cancel of a child workflow goes into the history.
_TURNS_TO_UNWIND = 20
_LONGEST_PAUSE = timedelta(hours=1)


async def abandon(task: asyncio.Task[Any]) -> None:
    # A wait that ends in the very moment of a cancel swallows it, so one is not always enough.
    for _ in range(_TURNS_TO_UNWIND):
        if task.done():
            return
        task.cancel()
        await asyncio.sleep(0)
    # It waits for Temporal to answer the cancel, and no answer comes until this workflow task has ended.
    pause = timedelta(seconds=1)
    while not task.done():
        with contextlib.suppress(asyncio.TimeoutError):
            await workflow.wait_condition(task.done, timeout=pause, timeout_summary="Wait for a step to stop")
        task.cancel()
        pause = min(2 * pause, _LONGEST_PAUSE)


def may_fail_unheard(task: asyncio.Future[Any]) -> None:
    """Keeps asyncio from logging the error of a task that perhaps nobody awaits."""
    task.add_done_callback(lambda done: done.cancelled() or done.exception())


async def left_running_if_cancelled(call: Coroutine[Any, Any, T]) -> T:
    """For a short call to Temporal. The SDK would swallow the caller's cancellation, or make it the call's failure."""
    task = asyncio.create_task(call)
    may_fail_unheard(task)
    return await asyncio.shield(task)


async def until(step: Coroutine[Any, Any, T], condition: Callable[[], bool]) -> asyncio.Task[T]:
    """Runs `step`, and abandons it if `condition` comes true first. The task is done either way."""
    task = asyncio.create_task(step)
    try:
        await workflow.wait_condition(lambda: task.done() or condition())
    finally:
        task.cancel()
    await abandon(task)
    error = None if task.cancelled() else task.exception()
    if error and not isinstance(error, End) and not is_cancelled_exception(error):
        raise error
    return task
