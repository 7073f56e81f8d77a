"""The one way in which a workflow learns what the config says."""

from temporalio import activity

from fleetmend.activities.errors import Permanent, Transient
from fleetmend.activities.kinds import read
from fleetmend.config.policy import policy_for, pools_for
from fleetmend.config.pools import PoolSettings
from fleetmend.config.settings import Config
from fleetmend.contracts.errors import ConfigError
from fleetmend.contracts.names import GUARD
from fleetmend.contracts.policy import Policy, PolicyQuery


class PolicyActivities:
    def __init__(self, config: Config, guard: str = GUARD, *, serves_every_site: bool = False) -> None:
        self._config = config
        self._guard, self._here = guard, {"is_served_here": serves_every_site}

    @read
    async def load_policy(self, query: PolicyQuery) -> list[Policy]:
        """The policy of each pool that the target may be in."""
        try:
            pools = pools_for(self._config, query.pool, query.vm, query.kind, query.provider)
        except ConfigError as error:
            fix = "Check the target and the pools in the worker's config."
            raise Permanent("not_in_a_pool", str(error), fix=fix) from None
        queue = activity.info().task_queue
        return [policy_for(self._config, pool, queue, self._guard).model_copy(update=self._here) for pool in pools]


def settings_of(config: Config, pool: str) -> PoolSettings:
    if pool not in config.served_pools:
        fix = "Give every worker the same config, and keep a pool in it until its runs have ended."
        # Another worker may have it, so a repair under way should not end for this.
        raise Transient("pool_removed", f"This worker's config has no pool {pool}.", fix=fix)
    return config.served_pools[pool]
