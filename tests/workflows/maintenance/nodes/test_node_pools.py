"""GKE's node pools, and VMs whose host Google takes no report for."""

from datetime import timedelta

import pytest

from fleetmend import GpuFault
from fleetmend.simulator import Repair
from tests.drill import FILES, REPORT, SOON, ending, written
from tests.workflows.maintenance.nodes.conftest import evictions
from tests.workflows.system.intake.conftest import alert
from tests.workflows.system.intake.conftest import inbox as inbox
from tests.workflows.system.intake.conftest import site as site

pytestmark = pytest.mark.slow

FLEX_START = {"provisioning_model": "FLEX_START", "reservation": None}


async def test_xid_79_on_a_vm_that_cannot_be_reported_holds_it_for_a_person(drill, fleet, cluster, serve):
    vm = fleet.add_vm("gpu-1", **FLEX_START)
    node = cluster.add_node(vm=vm)
    node.add_pod("trainer-0")
    await serve()

    planned = await drill.client.run(GpuFault(target=vm.path, xid=79, mode="observe"))
    assert (planned.details["plan"][1:], node.unschedulable) == (["Cordon node gpu-1.", "Call a person."], False)
    result = await drill.client.run(GpuFault(target=vm.path, xid=79))

    assert (ending(result), node.unschedulable) == (("needs_human", "no_reservation", "held"), True)
    assert ("Xid 79" in result.summary, "account team" in result.next_step) == (True, True)
    assert (written(fleet), evictions(cluster)) == ([], [])


async def test_alert_for_a_report_that_google_would_refuse_holds_the_vm_too(site, fleet):
    fleet.add_vm("gpu-1", provisioning_model="SPOT")

    await site.send(alert("gpu-1", alertname="HostSick"))

    assert ending(await site.result("gpu-1")) == ("needs_human", "spot_not_supported", "held")


async def test_status_error_in_capitals_is_a_refusal(drill, fleet, cluster, serve):
    vm = fleet.add_vm("gpu-1", local_ssds=0)
    cluster.add_node(vm=vm, gke=fleet).gke_outcome = "ERROR"
    await serve()

    assert ending(await drill.run(vm)) == ("needs_human", "gke_refused", "held")


async def test_node_that_its_pool_cannot_recreate_for_long_gets_its_files_back(drill, fleet, cluster, serve):
    repair = Repair(depleted=True, repair_takes=timedelta(minutes=5))
    vm = fleet.add_vm("gpu-1", files=FILES, instance_group="zonal", repair=repair)
    node = cluster.add_node(vm=vm, gke=fleet)
    await serve(deadlines={"recreate": SOON})
    run_id = await drill.start(vm)

    await drill.reaches(run_id, "repairing", "takes days")
    repair.depleted = False

    assert ending(await drill.result(run_id)) == ("repaired", "moved_to_new_host", "returned")
    assert (vm.files(), node.unschedulable) == (FILES, False)


@pytest.mark.parametrize("route", ["label", "api"])
async def test_node_that_gke_is_about_to_upgrade_is_not_reported(drill, fleet, cluster, serve, route):
    vm = fleet.add_vm("gpu-1", local_ssds=0, labels={"goog-gke-node": ""})
    node = cluster.add_node(vm=vm, gke=fleet, labels={"operation.gke.io/type": "drain"})
    await serve(pool={"kubernetes": {"report_via": route}})

    assert ending(await drill.run(vm)) == ("needs_human", "gke_at_work", "held")
    assert (written(fleet), node.gke_reports) == ([], [])


async def test_backup_stays_owed_when_gke_recreates_the_node_before_the_report(drill, fleet, cluster, vm, serve):
    cluster.add_node(vm=vm)
    fleet.fail(REPORT, "quota")
    await serve(speedup=2)  # so that the run still waits to try again when it sees the node go
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "acting", "Trying again")

    fleet.recreate(vm)

    result = await drill.result(run_id)
    assert result.summary.startswith("Node gpu-1 was")
    (owed,) = (await drill.client.guard(fresh=True)).owed
    assert (owed.location, owed.erased) == (result.details["backup"]["location"], True)
