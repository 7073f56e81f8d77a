"""What the tests of repair-pingmesh-fault share."""

import contextlib
import json
import uuid

import pytest

from fleetmend import PingmeshFault
from fleetmend.config.settings import Config, merged
from fleetmend.workers.detectors.running import detecting
from tests.activities.notify.conftest import inbox as inbox
from tests.drill import config_keys, eventually

CONFIG_MAPS = "/api/v1/namespaces/cluster-system/configmaps"
# A log that is not read in time is not read again: its node is judged silent. clusterd would follow request up.
DEADLINES = {"request": "10s", "clusterd": "9s"}


class Ward:
    """Names are new in each test, since a run's id follows from its node's."""

    def __init__(self, drill, site, inbox=None):
        self.drill, self.site, self.inbox = drill, site, inbox
        self.pool = f"atlas-{uuid.uuid4().hex[:6]}"
        self.config = None
        self.stack = contextlib.AsyncExitStack()

    def build(self, generation="ring", nodes=3, super_pod="0", npus=8):
        names = [f"{self.pool}-{super_pod}-{number}" for number in range(nodes)]
        self.fabric = self.site.add_super_pod(super_pod, names, generation, npus=npus)
        return [self.site[name] for name in names]

    async def serve(self, *, pool=None, ascend=None, watch=False, **keys):
        settings = merged(self.site.pool_config(), {"ascend": ascend or {}} | (pool or {}))
        notify = [{"webhook": self.inbox.url}] if self.inbox else []
        keys = merged({"pools": {self.pool: settings}, "notify": notify, "deadlines": DEADLINES}, keys)
        await self.stack.aclose()
        await self.drill.serve(**keys)
        self.config = Config.model_validate(config_keys(self.drill.fleet, **keys))
        if watch:
            await self.stack.enter_async_context(detecting(self.drill.client, self.config))

    def request(self, target="", **request):
        return PingmeshFault(target=getattr(target, "name", target), pool=self.pool, **request)

    async def start(self, target="", **request):
        if self.config is None:
            await self.serve()
        return (await self.drill.client.start(self.request(target, **request))).run_id

    async def run(self, target="", **request):
        return await self.drill.result(await self.start(target, **request))

    def broken(self, node, *npus, **how):
        for npu in npus:
            node.break_npu(npu, **how)
        self.site.play(4)
        return node

    async def watching(self, node, **request):
        await self.drill.reaches(run_id := await self.start(node, **request), "watching")
        return run_id

    async def started_for(self, node, **request):
        run_id = self.request(node, **request).run_id
        await eventually(lambda: self.executions(run_id))
        return run_id

    async def executions(self, run_id):
        return [found async for found in self.drill.temporal.list_workflows(f"WorkflowId = '{run_id}'")]

    def ours(self):
        isolated = {}
        for fault in self.site.faults():
            if fault.fault_id.startswith("fleetmend-"):
                isolated.setdefault(fault.node, set()).update(fault.npus)
        return isolated

    def recover_by_hand(self, fault):
        entry = {"faultId": fault.fault_id, "faultType": "NPU", "faultCode": "220001001", "assertion": "recover"}
        entry |= {"faultTime": 1790000000000, "influence": [{"nodeName": fault.node, "deviceIds": list(fault.npus)}]}
        message = {"id": "by-a-person", "timestamp": 1790000000000, "version": "1.0", "resource": fault.resource}
        metadata = {"name": "theirs", "labels": {"mc-consumer-publicfault": "true"}}
        data = {"PublicFault": json.dumps(message | {"faults": [entry]})}
        self.site.cluster.api("POST", CONFIG_MAPS, {"metadata": metadata, "data": data})

    async def holders(self, *expected):
        async def so():
            guard = await self.drill.client.guard(fresh=True)
            return [(holder.node, holder.state) for holder in (guard.holders if guard else ())] == list(expected)

        await eventually(so)

    def sweeps_for_marks(self):
        return [entry for entry in self.site.cluster.requests() if "managed-by" in entry.uri]

    async def more_looks(self, count=4):
        def looks():
            return sum(entry.name == "statistic-fault-info" for entry in self.site.cluster.requests())

        enough = looks() + count
        await eventually(lambda: looks() >= enough)

    def written(self):
        return {(entry.resource, entry.name) for entry in self.site.cluster.writes()}


@pytest.fixture
async def ward(site, drill, inbox):
    ward = Ward(drill, site, inbox)
    async with ward.stack:
        yield ward
