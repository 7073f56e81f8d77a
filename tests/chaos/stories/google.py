"""Faults of Google's VMs under Kubernetes."""

import time
from datetime import UTC, datetime, timedelta

from fleetmend import (
    FaultReport,
    GpuFault,
    InspectRequest,
    RebootRequest,
    ReleaseRequest,
    RollRequest,
    SlowWorkload,
    SubBlockReport,
)
from fleetmend.simulator.gce.wire import sub_block_of
from tests.chaos.evidence import Change
from tests.chaos.stories.subject import AFTER_ANY_RESEND, FILES, GPUS, Subject, files_on


def on_google(site, name, model, *, inputs=None, files=None, gke=False, empty_dir=None, **like):
    vm = site.fleet.add_vm(name, local_ssds=16 if files else 0, files=files, **like)
    node = site.cluster.add_node(vm=vm, gke=site.fleet if gke else None)
    pod = node.add_pod(name, empty_dir="disk" if empty_dir else None)
    for file, data in (empty_dir or {}).items():
        (pod.host_dir / file).write_bytes(data)
    request = model(**{"target": vm.path, "pool": "gpu", "evidence_at": datetime.now(UTC)} | (inputs or {}))
    return subject_for(vm, node, request=request, files=files_on(vm), empty_dir=empty_dir or {})


def subject_for(vm, node, **keys):
    return Subject(key=vm.path, aliases=(vm.id, vm.name), vm=vm, node=node, identity=f"{vm.id} on {vm.host}", **keys)


def replaced(site, name):
    subject = on_google(site, name, FaultReport)

    def replace():
        subject.on_eviction = None
        subject.changes.append(Change(time.time(), "node", by_us=False, blocked=True, marked=False))
        site.fleet.recreate(subject.vm)

    subject.on_eviction = replace
    return subject


def migrated(site, name):
    subject = on_google(site, name, FaultReport)

    def migrate():
        subject.on_eviction = None
        site.fleet.migrate(subject.vm)

    subject.on_eviction = migrate
    return subject


def short_of_a_gpu(site, name, model, write, **how):
    """It boots from its repair with one GPU missing, which only the validation can see."""
    subject = on_google(site, name, model, **how)
    subject.node.gpus_after_boot = GPUS - 1

    def mend():
        subject.node.gpus_after_boot = None
        subject.node.set_gpus(GPUS)

    subject.cure = (write, AFTER_ANY_RESEND, mend)
    return subject


def left_alone(site, name, why):
    inputs = {"mode": "observe"} if why == "observe" else {"evidence_at": datetime.now(UTC) - timedelta(days=2)}
    subject = on_google(site, name, FaultReport, inputs=inputs)
    subject.leave_alone = why
    return subject


def held(site, name):
    subject = on_google(site, name, FaultReport, inputs={"mode": "approve"})
    subject.prelude, subject.request = subject.request, ReleaseRequest(target=subject.key, pool="gpu")
    return subject


def straggler(site, name):
    vm, peer, spare = (site.fleet.add_vm(name + suffix, local_ssds=0) for suffix in ("", "-peer", "-spare"))
    vm.pace = 0.5
    job = site.fleet.add_job([vm, peer], [spare], name=name)
    job.follow(node := site.cluster.add_node(vm=vm))
    job.follow(site.cluster.add_node(vm=peer))
    site.fleet.logging.add_detection([vm], time.time())
    request = SlowWorkload(selector=f"job={name}", namespace="ml", pool="gpu")
    child = FaultReport(target=vm.path, pool="gpu", evidence_at=datetime.now(UTC))
    return subject_for(vm, node, request=request, child=child)


def rack(site, name):
    subject = on_google(site, name, SubBlockReport, inputs={"component": "hosts"}, files=FILES, sub_block=name)
    site.cluster.add_node(vm=site.fleet.add_vm(f"{name}-peer", local_ssds=0, sub_block=name))
    subject.aliases += (sub_block_of(subject.vm).rpartition("/")[2],)
    return subject


def needs_a_gpu_reset(site, name):
    subject = on_google(site, name, GpuFault, inputs={"xid": 48}, gpus=GPUS)
    subject.vm.gpus.fail("ecc", 3, cured_by="gpu_reset", xid=48)
    subject.has_a_gpu_fault = True
    return subject


def hung(site, name):
    """It must be restarted before it can be drained, backed up and reported."""
    subject = on_google(site, name, FaultReport, files=FILES)
    subject.vm.ssh_up, subject.node.kubelet_dead = False, True
    subject.lower_rungs = ("reset",)

    def wake(request):
        if request.target in subject.aliases:
            subject.vm.ssh_up, subject.node.kubelet_dead = True, False

    site.fleet.on_request("reset", wake, times=None)
    return subject


def inspected(site, name):
    subject = on_google(site, name, InspectRequest, gpus=GPUS)
    subject.vm.gpus.fail("ecc", 3, cured_by="gpu_reset", xid=48)
    subject.leave_alone = "inspect"
    return subject


def rolled(site, name):
    subject = on_google(site, name, RebootRequest)
    subject.child, subject.request = subject.request, RollRequest(target=name, pool="gpu", work="reboot-node")
    return subject


def alerted(site, name, *, after_a_neighbour=False):
    """The second fault of a failure domain has no run at first: only the intake holds it, for the window."""
    site.takes_alerts, names = True, [f"{name}-peer"] * after_a_neighbour + [name]
    if after_a_neighbour:
        site.cluster.add_node(vm=site.fleet.add_vm(names[0], local_ssds=0, sub_block=name))
    subject = on_google(site, name, GpuFault, inputs={"xid": 48}, sub_block=name)
    subject.alerts = tuple({"alertname": "GpuXidError", "Hostname": each, "err_code": "48"} for each in names)
    return subject
