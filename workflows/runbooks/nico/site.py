"""Finding the NICo site, and the host in it, that a request means."""

from fleetmend.activities.providers.nico.activities import NicoActivities
from fleetmend.contracts.nico import NicoQuery, Placed
from fleetmend.workflows.engine.calls import call
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import Refused


def require_one_site() -> None:
    if len(pools := [policy.pool for policy in current_run().candidates]) > 1:
        raise Refused("ambiguous_target", f"There are several NICo sites: {', '.join(pools)}.", "Name the pool.")


async def find_host(target: str) -> Placed | None:
    """By machine or instance id. Also settles the run's pool, and makes the machine's id its target."""
    run = current_run()
    for policy in run.candidates:
        query = NicoQuery(pool=policy.pool, target=target)
        if placed := await call(NicoActivities.find_nico_host, query, f"Look up {target}", policy=policy):
            run.settle_on(policy)
            run.board.set(target=placed.host.id)
            run.board.details |= {"machine": placed.host.id, "instance": placed.instance and placed.instance.id}
            return placed
    return None
