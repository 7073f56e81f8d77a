"""The runs that the release is given: what keeps each in its phase, what lets it go on, and how it should end.

Only the correlation window passes by itself, so the runs stand still however long a worker takes to stop and start.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from fleetmend.simulator.cluster import Node
from fleetmend.simulator.gce.vm import Vm
from tests.drill import FILES, REPORT

MOVED = ("repaired", "moved_to_new_host", "returned")
RESTARTED = ("repaired", "restarted", "returned")
RELEASED = ("repaired", "released", "returned")
HEALTHY, UNHEALTHY = 1, 4
GPUS, BROKEN_NPU = 8, 2


@dataclass(kw_only=True)
class Run:
    name: str
    request: dict
    ends: tuple[str, str, str]
    calls: dict[str, list[str]] = field(default_factory=dict)
    """By machine, all that is sent to it before and after the upgrade."""
    vm: Vm | None = None
    node: Node | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    phase: str = "done"
    """Where the release leaves it."""
    is_there: Callable[[], object] = lambda: True
    """Whether the servers too have seen it get so far."""
    answer: tuple[str, dict] | None = None
    """What the release is told when it asks."""
    later_questions: int = 0
    go_on: Callable[[], object] = lambda: None
    id: str = ""

    def is_in(self, phase):
        return phase in self.phase.split(" or ")


# Machines, each with its fault.


def _on_google(site, name, request, calls, ends, *, files=None, **like):
    vm = site.fleet.add_vm(name, local_ssds=16 if files else 0, files=files, **like)
    node = site.cluster.add_node(vm=vm)
    node.add_pod(name)
    request = {"target": name, "pool": name.partition("-")[0]} | request
    return Run(name=name, request=request, ends=ends, calls={name: calls}, vm=vm, node=node, files=files or {})


def report(site, name, **how):
    return _on_google(site, name, {"runbook": "report-faulty-host"}, [REPORT], MOVED, **{"files": FILES} | how)


def xid48(site, name):
    return _on_google(site, name, {"runbook": "triage-gpu-fault", "xid": 48}, ["reset"], RESTARTED)


def xid79(site, name):
    return _on_google(site, name, {"runbook": "triage-gpu-fault", "xid": 79}, [REPORT], MOVED, files=FILES)


def firmware(site, name):
    ends = ("repaired", "firmware_updated", "returned")
    return _on_google(site, name, {"runbook": "update-firmware", "version": "2"}, ["flash"], ends)


def straggler(site, name, *, innocent=False, files=None):
    request = {"runbook": "triage-slow-workload", "target": f"pods/ml/job={name}"}
    run = _on_google(site, name, request, [REPORT], ("repaired", "stragglers_reported", "returned"), files=files)
    peer, spare = (site.fleet.add_vm(name + suffix, local_ssds=0) for suffix in ("-peer", "-spare"))
    (peer if innocent else run.vm).pace = 0.5
    job = site.fleet.add_job([run.vm, peer], [spare], name=name)
    job.follow(run.node)
    job.follow(site.cluster.add_node(vm=peer))
    site.fleet.logging.add_detection([run.vm], time.time())
    return replace(run, calls={}, ends=("diagnosed", "migration_did_not_help", "returned")) if innocent else run


def nico_release(site, name, block, calls, node_state="returned", pool="nico"):
    host = site.nico.add_domain(hosts=1).hosts[0]
    instance = site.nico.assign(host)
    site.nico.block(block, host)
    site.nico.release(instance)
    return Run(
        name=name,
        request={"runbook": "clean-up-nico-release", "target": host.id, "pool": pool},
        ends=("repaired", "released_clean", node_state),
        calls={host.id: calls},
    ), host


def partition(site, name, pool="nico"):
    domain = site.nico.add_domain(hosts=2)
    domain.default.health = UNHEALTHY
    return Run(
        name=name,
        request={"runbook": "check-nvlink-partitions", "target": domain.uuid, "pool": pool},
        ends=("repaired", "partition_recovered", "returned"),
        calls={host.id: ["hold", "lift"] for host in domain.hosts},
    ), domain


def pingmesh(site, name, *, whole_node=False, pool="atlas"):
    site.ascend.add_super_pod(str(len(site.ascend.super_pods)), [name, f"{name}-peer"], npus=6)
    node = site.ascend[name]
    node.node.add_pod(name)
    node.break_fabric() if whole_node else node.break_npu(BROKEN_NPU)
    return Run(
        name=name,
        request={"runbook": "repair-pingmesh-fault", "target": name, "pool": pool},
        ends=("repaired", "node_recovered" if whole_node else "npu_recovered", "returned"),
        node=node.node,
    )


# What keeps a run in a phase.


def asking(run, **more):
    return replace(run, request=run.request | {"mode": "approve"}, phase="awaiting_approval", **more)


def queued(run):
    return replace(run, phase="awaiting_budget")


def draining(site, run):
    run.node.add_pod(f"{run.name}-kept", labels={"app": run.name})
    budget = site.cluster.add_budget(run.name, selector={"app": run.name})
    return replace(run, phase="draining", is_there=lambda: run.name not in run.node.pods(), go_on=budget.relax)


def copying(site, run, operation="back_up", *, has_run, phase="backing_up"):
    """With `has_run`, the release's agent does its work in the guest, and no worker hears of it."""
    site.hang_ups[run.name] = (operation, has_run)
    go_on = partial(site.hang_ups.pop, run.name)
    return replace(run, phase=phase, is_there=lambda: run.name in site.hung_up, go_on=go_on)


def repairing(run, switch, is_there):
    setattr(run.vm.repair, switch, True)
    return replace(run, phase="repairing", is_there=is_there, go_on=partial(setattr, run.vm.repair, switch, False))


def being_reported(run):
    return repairing(run, "paused", lambda: run.vm.reported_hosts)


def without_a_host(run):
    return repairing(run, "depleted", lambda: run.vm.status == "REPAIRING")


def flashing(site, run):
    site.flashing.add(run.name)
    go_on = partial(site.flashing.remove, run.name)
    return replace(run, phase="acting", is_there=lambda: site.flashes.get(run.name), go_on=go_on)


def validating(run, *, reboots=True):
    if reboots:
        run.node.gpus_after_boot = GPUS - 1
    else:
        run.node.set_gpus(GPUS - 1)

    def mend():
        run.node.gpus_after_boot = None
        run.node.set_gpus(GPUS)

    return replace(run, phase="validating", go_on=mend)


def measuring(site, run):
    (job := site.fleet.jobs[run.name]).resumes = False

    def restart():
        del site.fleet.jobs[run.name]
        site.fleet.add_job(job.vms, name=run.name)

    return replace(run, phase="measuring", go_on=restart)


def kept_out(run):
    ends = ("stopped", "rejected", "held")
    return replace(asking(run), phase="done", answer=("reject", {"keep_out": True}), calls={}, ends=ends)


def release_of(held):
    request = {"runbook": "release-node", "target": held.name, "pool": held.request["pool"]}
    return Run(name=f"{held.name}-release", request=request, ends=RELEASED, node=held.node)


# The runs.


def _reports(site):
    yield asking(report(site, "gpu-report-question"))
    yield queued(report(site, "paused-report"))
    yield draining(site, report(site, "gpu-report-drain"))
    yield copying(site, report(site, "gpu-report-backup"), has_run=True)
    yield being_reported(report(site, "gpu-report-sent"))
    yield without_a_host(report(site, "gpu-report-repair"))
    yield copying(site, report(site, "gpu-report-restore"), "restore", has_run=True, phase="restoring")
    yield validating(report(site, "gpu-report-validation"))


def _triages(site):
    yield asking(xid48(site, "gpu-xid-question"))
    yield queued(xid48(site, "paused-xid"))
    yield draining(site, xid48(site, "gpu-xid-drain"))
    yield copying(site, xid79(site, "gpu-xid-backup"), has_run=False)
    yield without_a_host(xid79(site, "gpu-xid-repair"))
    yield validating(xid48(site, "gpu-xid-validation"))


def _slow_workloads(site):
    yield asking(straggler(site, "gpu-slow-question"), later_questions=1)
    yield queued(straggler(site, "paused-slow"))
    yield draining(site, straggler(site, "gpu-slow-drain"))
    yield measuring(site, straggler(site, "gpu-slow-measuring"))
    yield without_a_host(straggler(site, "gpu-slow-repair", files=FILES))
    yield validating(straggler(site, "gpu-slow-validation", innocent=True), reboots=False)


def _firmware_updates(site):
    yield asking(firmware(site, "gpu-flash-question"))
    yield queued(firmware(site, "paused-flash"))
    yield draining(site, firmware(site, "gpu-flash-drain"))
    yield flashing(site, firmware(site, "gpu-flash-repair"))
    yield validating(firmware(site, "gpu-flash-validation"), reboots=False)


def _nico_releases(site):
    def mended_by(call, block, host):
        def mend(request):
            if host.id in str(request.request):
                site.nico.unblock(block, host)

        site.nico.on_request(call, mend, after_effect=False, times=None)

    run, host = nico_release(site, "nico-question", "dpu", ["power-off", "power-on"])
    mended_by("AdminPowerControl", "dpu", host)
    yield asking(run)

    run, host = nico_release(site, "nico-paused", "validation", ["validate"], pool="paused-nico")
    mended_by("OnDemandMachineValidation", "validation", host)
    yield queued(run)

    run, host = nico_release(site, "nico-blocked", "dpa", [], "untouched")
    yield replace(run, phase="blocked", go_on=partial(site.nico.unblock, "dpa", host))

    run, held = nico_release(site, "nico-held", "nvlink_detach", ["hold", "lift"])
    go_on = partial(site.nico.unblock, "nvlink_detach", held)
    yield replace(run, phase="repairing or blocked", is_there=lambda: held.id in site.calls(), go_on=go_on)


def _partitions(site):
    run, domain = partition(site, "nvlink-held")
    go_on = partial(setattr, domain.default, "health", HEALTHY)
    yield replace(run, phase="watching", is_there=partial(_is_held, domain), go_on=go_on)

    run, later = partition(site, "nvlink-paused", pool="paused-nico")

    def mend_once_held():
        if _is_held(later):
            later.default.health = HEALTHY

    site.nico.on_request("InsertMachineHealthReport", mend_once_held, times=None)
    yield queued(run)


def _is_held(domain):
    return not any(host.allocatable for host in domain.hosts)


def _pingmesh_faults(site):
    yield asking(pingmesh(site, "atlas-question"))
    yield queued(pingmesh(site, "atlas-paused", pool="paused-atlas"))
    yield draining(site, pingmesh(site, "atlas-drain", whole_node=True))
    yield replace(pingmesh(site, "atlas-isolated"), phase="watching")
    run = pingmesh(site, "atlas-reset", pool="resets")
    go_on = site.ascend[run.name].mend
    yield replace(run, phase="validating", answer=("approve", {}), calls={run.name: ["reset-card"]}, go_on=go_on)


def left_open(site):
    makers = (_slow_workloads, _pingmesh_faults, _reports, _triages, _partitions, _nico_releases, _firmware_updates)
    return [run for maker in makers for run in maker(site)]


def start_refused(site, name):
    """Its host is reported and its files are erased, and then the VM cannot be started until the retry."""
    run = report(site, name, automatic_restart=False)
    run.vm.repair.start_error = "QUOTA_EXCEEDED"
    go_on = partial(setattr, run.vm.repair, "start_error", None)
    return replace(
        run, ends=("needs_human", "start_failed", "held"), calls={name: [REPORT, "start", "start"]}, go_on=go_on
    )


def drain_refused(site, name):
    run = report(site, name)
    pod = run.node.add_pod(f"{name}-bare", owner=None)
    return replace(run, ends=("needs_human", "bare_pod", "held"), go_on=pod.finish)


def neighbours(site):
    """Two machines of one failure domain, which alert together."""
    runs = [xid48(site, name) for name in ("gpu-alert-first", "gpu-alert-second")]
    for number, run in enumerate(runs):
        run.vm.host = f"/block/alerting/host-{number}"
    return replace(runs[0], phase="correlating"), runs[1]
