from datetime import UTC, datetime, timedelta

from fleetmend.activities.providers.redfish.power import Power
from fleetmend.activities.providers.redfish.provider import RedfishProvider
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.config.settings import Config, merged
from tests.drill import SPEEDUP


def provider_of(pool, **redfish):
    config = Config.model_validate({"speedup": SPEEDUP, "pools": {"metal": merged(pool, {"redfish": redfish})}})
    return RedfishProvider(config, "metal", Schedulers(config))


async def machine(provider, name="gpu-1"):
    (found,) = await provider.find(name)
    return found.vm


async def restart(provider, action, name="gpu-1"):
    power = Power(name, provider.bmc(name), timedelta(seconds=30), SPEEDUP)
    return await power.restart((await machine(provider, name)).id, action, datetime.now(UTC) + timedelta(minutes=5))
