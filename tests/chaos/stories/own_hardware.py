"""Hosts on bare metal, behind Redfish, and nodes of a Slurm cluster."""

from datetime import UTC, datetime

from fleetmend import FaultReport, GpuFault, RebootRequest
from fleetmend.contracts.targets import server_path
from tests.chaos.stories.google import subject_for
from tests.chaos.stories.subject import Subject


def on_metal(site, name, model=RebootRequest, **inputs):
    host = site.bmcs.add_host(name)
    node = site.cluster.add_node(vm=host.vm)
    node.add_pod(name)
    request = model(target=name, pool="metal", evidence_at=datetime.now(UTC), **inputs)
    return Subject(request=request, key=server_path("metal", name), vm=host.vm, node=node, metal=host)


def needs_a_power_cycle(site, name):
    subject = on_metal(site, name, GpuFault, xid=48)
    subject.vm.gpus.fail("ecc", cured_by="power_cycle", xid=48)
    subject.has_a_gpu_fault, subject.lower_rungs = True, ("reset-gpus", "bmc-restart")
    return subject


def under_slurm(site, name):
    node = site.slurm.add_node(site.fleet)
    request = FaultReport(target=node.vm.path, pool="slurm", evidence_at=datetime.now(UTC))
    return subject_for(node.vm, None, request=request, slurm_node=node)
