"""What the tests of check-nvlink-partitions share."""

import pytest

from fleetmend.contracts.nico import NVLINK_SOURCE
from fleetmend.contracts.nico_requests import NvlinkCheck
from tests.drill import eventually

UNKNOWN, HEALTHY, SLOWER, DEGRADED, UNHEALTHY = range(5)


class Check:
    def __init__(self, drill, site, serve_site, inbox):
        self.drill, self.site, self.inbox, self._serve_site, self._served = drill, site, inbox, serve_site, False

    async def serve(self, **keys):
        await self._serve_site(self.site, notify=[{"webhook": self.inbox.url}], **keys)
        self._served = True

    async def start(self, target="", **request):
        if not self._served:
            await self.serve()
        return (await self.drill.client.start(NvlinkCheck(target=getattr(target, "uuid", target), **request))).run_id

    async def run(self, target="", **request):
        return await self.drill.result(await self.start(target, **request))

    def broken(self, hosts=2, health=UNHEALTHY):
        domain = self.site.add_domain(hosts)
        domain.default.health = health
        return domain

    async def holding(self, domain, count):
        run_id = await self.start(domain)
        await self.drill.reaches(run_id, "watching", f"against allocation: {count} host")
        return run_id

    async def more_readings(self, count=4):
        # A reading asks for the GPUs, then the partitions.
        enough = len(self.site.requests("NmxcBrowse")) + 2 * count
        await eventually(lambda: len(self.site.requests("NmxcBrowse")) >= enough)

    async def events_at_rest(self, run_id):
        """Once what the run does in the background, its notice and its line in the record, is over."""

        async def counted():
            seen = (await self.drill.temporal.get_workflow_handle(run_id).describe()).raw_description
            is_busy = seen.pending_children or seen.HasField("pending_workflow_task")
            is_writing = any(each.activity_type.name == "write_own_line" for each in seen.pending_activities)
            return not (is_busy or is_writing) and seen.workflow_execution_info.history_length

        return await eventually(counted)

    async def holders(self):
        guard = await self.drill.client.guard(fresh=True)
        return [(holder.machine, holder.state) for holder in guard.holders] if guard else []

    async def budget_is(self, *holders):
        async def so():
            return await self.holders() == list(holders)

        await eventually(so)

    async def told(self, *events):
        await eventually(lambda: len(self.inbox.messages) >= len(events))
        assert sorted(self.inbox.events()) == sorted(events)


@pytest.fixture
def check(drill, site, serve_site, inbox):
    return Check(drill, site, serve_site, inbox)


def held(domain):
    return [host for host in domain.hosts if NVLINK_SOURCE in host.reports]
