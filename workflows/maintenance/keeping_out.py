"""A person's --keep-out, in runbooks that may not have taken the machine out yet when it comes."""

from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

from temporalio import workflow

from fleetmend.activities.providers.nico.release import ReleaseActivities
from fleetmend.contracts.nico import KEEP_OUT_SOURCE, KeepOut
from fleetmend.contracts.text import some
from fleetmend.workflows.engine import commands
from fleetmend.workflows.engine.calls import call
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallFailed, End, NeedsHuman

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


async def keep_out_in_nico(machines: Iterable[str]) -> None:
    run = current_run()
    message = f"A person asked run {workflow.info().workflow_id} to keep this host out of service."
    order = KeepOut(pool=run.policy.pool, machines=tuple(machines), message=message)
    try:
        await call(ReleaseActivities.keep_hosts_out, order, "Keep out, as a person asked")
    except CallFailed as failure:
        summary = f"{some(order.machines)} may NOT be kept out, although a person asked for that. {failure.summary}"
        raise NeedsHuman("not_kept_out", summary, "Put it into maintenance with nico-admin-cli.") from None
    run.board.details["kept_out"] = order.machines


def say_how_to_lift(target: str) -> None:
    board = current_run().board
    board.notes.append(f"A person's keep-out stands in NICo, under {KEEP_OUT_SOURCE}.")
    board.afterwards = f"No run lifts that. {commands.command('release', target, '--force', '--reason', 'WHY')} does."
