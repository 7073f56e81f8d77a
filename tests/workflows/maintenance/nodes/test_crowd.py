"""Many runs at once against `disrupting: 3`, with real worker processes that are killed. scripts/crowd runs 500."""

import asyncio
import time
from collections import Counter
from datetime import datetime, timedelta
from itertools import accumulate

import pytest
from temporalio.testing import WorkflowEnvironment

from fleetmend import Client, FaultReport
from fleetmend.contracts.names import SEARCH_ATTRIBUTES
from fleetmend.simulator import Repair
from fleetmend.workers.embedded.binary import find_temporal
from tests.cli.conftest import shell as shell
from tests.drill import REPORT, eventually
from tests.workflows.maintenance.nodes.conftest import evictions, our_marks

pytestmark = pytest.mark.slow

LIFTED = 10_000


@pytest.mark.timeout(3600)
async def test_crowd_is_repaired_three_at_a_time_while_workers_are_killed(request, shell, fleet, cluster):
    count = request.config.getoption("--crowd")
    vms = [
        fleet.add_vm(f"gpu-{n}", local_ssds=0, repair=Repair(report_takes=timedelta(minutes=30))) for n in range(count)
    ]
    nodes = [cluster.add_node(vm=vm) for vm in vms]
    for node in nodes:
        node.add_pod(node.name)
    budget = {"disrupting": 3, "out_of_service": LIFTED, "rate": {"machines": LIFTED}, "breaker": {"machines": LIFTED}}
    shell.configure(
        fleet,
        pool={"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}},
        budget=budget | {"per_domain": {"out_of_service": LIFTED, "disrupting": LIFTED}},
        deadlines={"request": "20s"} | dict.fromkeys(("queue", "api", "drain", "validation", "repair"), "365d"),
    )
    # In memory: the embedded server's database file is too slow for hundreds of runs at once.
    tuning = ["--dynamic-config-value", 'history.timerProcessorMaxTimeShift="100ms"']
    async with await WorkflowEnvironment.start_local(
        dev_server_existing_path=str(find_temporal()),
        dev_server_extra_args=tuning,
        dev_server_log_level="never",
        dev_server_startup_timeout=timedelta(seconds=60),
        search_attributes=SEARCH_ATTRIBUTES,
    ) as server:
        address = shell.environment["TEMPORAL_ADDRESS"] = server.client.service_client.config.target_host
        client, began = await Client.connect(address=address), time.monotonic()
        run_ids = [(await client.start(FaultReport(target=vm.path))).run_id for vm in vms]
        kills = max(2, count // 100)
        for kill in range(1, kills + 1):
            worker, due = shell.start("worker"), kill * count // (kills + 1)
            await eventually(lambda due=due: len(fleet.requests(REPORT)) >= due, seconds=1500)
            worker.process.kill()
        shell.start("worker")
        async with asyncio.timeout(1500):
            results = [await client.result(run_id) for run_id in run_ids]
        holders = (await client.guard(fresh=True)).holders
        guards = (await client.connection.temporal.count_workflows("WorkflowId = 'fleetmend-guard'")).count

    assert Counter(result.reason for result in results) == {"moved_to_new_host": count}
    assert [len(vm.reported_hosts) for vm in vms] == [1] * count
    assert ([node.name for node in nodes if node.unschedulable or our_marks(node)], holders) == ([], ())
    assert guards > 1  # it has continued as new
    # A machine is being disrupted from its first eviction, at the API server, until its report is done, at Google.
    starts = {entry.name: entry.time for entry in reversed(evictions(cluster))}
    ends = [datetime.fromisoformat(op["endTime"]).timestamp() for op in fleet.operations(REPORT)]
    changes = sorted([(at, 1) for at in starts.values()] + [(at, -1) for at in ends])
    assert (len(starts), max(accumulate(change for _, change in changes))) == (count, 3)
    print(f"{count} runs, {kills} kills, {guards} guard executions, {time.monotonic() - began:.0f} s")
