"""A run's id depends on whether its request named the pool. Either way, the next request finds it."""

import contextlib

from temporalio.client import Client
from temporalio.service import RPCError

from fleetmend.client.connection import TIMEOUT
from fleetmend.client.guard import describe
from fleetmend.client.reading import status_of
from fleetmend.contracts.names import quoted
from fleetmend.contracts.requests import Request


async def id_to_use(temporal: Client, request: Request) -> str:
    """That of the target's open run, or else the request's own. If one is missed, the guard turns the second away."""
    plain = request.id_in(None)
    if plain == request.id_in("any") or await _pool_of_open(temporal, request.run_id) is not None:
        return request.run_id
    if request.pool:
        return plain if await _pool_of_open(temporal, plain) == request.pool else request.run_id
    found = set()
    prefix = plain.removesuffix(".plan").rpartition(".")[0]
    query = f"WorkflowId STARTS_WITH {quoted(prefix)} AND ExecutionStatus = 'Running'"
    # Only a hint, which saves starting a run that would give way to the open one.
    with contextlib.suppress(RPCError):
        async for listed in temporal.list_workflows(query, rpc_timeout=TIMEOUT / 4):
            if (pool := await _pool_of_open(temporal, listed.id)) and listed.id == request.id_in(pool):
                found.add(listed.id)
    # With several, a run of its own says that the pool must be named.
    return found.pop() if len(found) == 1 else plain


async def _pool_of_open(temporal: Client, run_id: str) -> str | None:
    """Empty if the run has not found its pool yet."""
    with contextlib.suppress(RPCError):
        if (described := await describe(temporal, run_id)) and described.close_time is None:
            return (await status_of(described)).pool or ""
    return None
