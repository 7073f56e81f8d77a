"""A NICo site, and the services beside it."""

import contextlib

from fleetmend.activities.errors import AdapterError
from fleetmend.activities.providers.nico.client import Nico
from fleetmend.activities.providers.nico.metrics import read_metrics
from fleetmend.activities.providers.nico.nmxm import Nmxm
from fleetmend.activities.providers.nico.rest import probe
from fleetmend.config.nico import NicoSettings, Rights
from fleetmend.contracts.text import counted
from fleetmend.workers.doctor.checks import Checks, failure, ok, unchecked
from fleetmend.workers.doctor.pool import Pool

_SAMPLE = 100


def _settings(pool: Pool) -> NicoSettings:
    assert pool.settings.nico is not None
    return pool.settings.nico


async def site(pool: Pool) -> Checks:
    if _settings(pool).rights is Rights.TENANT:
        fix = "Online repair needs a tenant with targetedInstanceCreation. Any tenant may reboot or release."
        yield unchecked("nico", "With a tenant's rights, only repair-nico-host works, through the REST API.", fix)
        return
    async with contextlib.AsyncExitStack() as stack:
        nico = Nico(_settings(pool), pool.timeout)
        stack.push_async_callback(nico.close)
        # Listing machines is for admins only, so it proves the certificate too.
        machines, instances = await nico.host_ids(), await nico.instance_ids()
        hosts = [host async for host in nico.hosts(machines[:_SAMPLE])]
        for host in hosts[:1]:
            await nico.health_reports(host.id)
        read = f"{counted(len(machines), 'host')}, {counted(len(instances), 'instance')}"
        yield ok("nico", f"Read NICo {await nico.version()} as an admin: {read}.")
        if linked := next((host for host in hosts if host.nvlink_domain), None):
            try:
                gpus = await nico.live_gpus(linked)
            except AdapterError as error:
                unused = error.reason == "nmx_not_configured"
                yield unchecked("nico.nvlink", error.message, error.fix) if unused else failure("nico.nvlink", error)
            else:
                yield ok("nico.nvlink", f"Read {counted(len(gpus), 'GPU')} of domain {linked.nvlink_domain} live.")
    fix = "By default an admin may. If the site has an access policy, check it against docs/setup/nico.md."
    yield unchecked("nico.act", "NICo cannot be asked whether it would allow holds, power cycles and releases.", fix)


async def metrics(pool: Pool) -> Checks:
    if url := _settings(pool).metrics:
        yield ok("nico.metrics", f"Read {len(await read_metrics(url, pool.timeout)):,} series.")


async def nmxm(pool: Pool) -> Checks:
    if settings := _settings(pool).nmxm:
        count = await Nmxm(settings, pool.timeout).count_partitions()
        yield ok("nico.nmxm", f"NMX-M has {counted(count, 'partition')}.")


async def rest(pool: Pool) -> Checks:
    if settings := _settings(pool).rest:
        try:
            await probe(settings, pool.timeout)
        except AdapterError as error:
            check = failure("nico.rest", error)
            yield check if _settings(pool).rights is Rights.TENANT else pool.for_acting(check)
        else:
            yield ok("nico.rest", f"The REST API is there as {settings.api_name}, and takes the token.")
