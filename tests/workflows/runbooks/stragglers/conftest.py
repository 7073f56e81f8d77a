from datetime import UTC, datetime, timedelta

import pytest

from fleetmend import SlowWorkload
from fleetmend.config.settings import merged
from tests.drill import eventually


class Training:
    """A job on gpu-0 to gpu-7, with two spares, that Google's detection watches."""

    def __init__(self, drill, fleet):
        self._drill, self._fleet = drill, fleet
        self.vms = [fleet.add_vm(f"gpu-{n}", local_ssds=0) for n in range(10)]
        self.members, self.nodes, self._pool = self.vms[:8], [], {}

    def begin(self, paces=(), *, cluster=None, detect=True, **job):
        for n, pace in dict(paces).items():
            self.vms[n].pace = pace
        self.job = self._fleet.add_job(self.members, self.vms[8:], **job)
        self.job.detect = detect
        if cluster is not None:
            self.nodes = [cluster.add_node(vm=vm) for vm in self.vms]
            for node in self.nodes:
                self.job.follow(node)
            self._pool = {"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}}
        return self.job

    def suspect(self, *numbers, ago=timedelta(0)):
        self._fleet.logging.add_detection([self.vms[n] for n in numbers], datetime.now(UTC) - ago)

    async def serve(self, *, stragglers=None, pool=None, **keys):
        ours = {
            "prometheus": {"url": f"{self._fleet.endpoint}/prometheus"},
            "speed": 'job_steps_per_second{job="train"}',
            "resume": "4d",
        }
        await self._drill.serve(pool=merged(self._pool | {"stragglers": ours | (stragglers or {})}, pool or {}), **keys)

    async def start(self, **request):
        named = request if "selector" in request else {"target": [vm.path for vm in self.members]} | request
        return (await self._drill.client.start(SlowWorkload(**named))).run_id

    async def triage(self, **request):
        return await self._drill.result(await self.start(**request))

    @property
    def reported(self):
        return [vm.name for vm in self.vms if vm.reported_hosts]

    async def is_all_given_back(self):
        async def free():
            return not (await self._drill.client.guard(fresh=True)).holders

        return await eventually(free) and not any(node.unschedulable for node in self.nodes)


@pytest.fixture
def training(drill, fleet):
    return Training(drill, fleet)
