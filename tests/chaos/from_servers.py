"""Evidence from the servers' request logs and final state."""

import math
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from fleetmend.simulator.cluster.control_plane import PERSON as ADMIN
from fleetmend.simulator.cluster.control_plane import PRODUCT
from fleetmend.simulator.gce.world import CALLER
from tests.chaos.bmcs import BMC_WRITES
from tests.chaos.evidence import Act, Backup, Change, Machine
from tests.chaos.faults import PERSON
from tests.chaos.stories.subject import files_on
from tests.chaos.taps import GKE_LABEL, GOOGLE_WRITES, assertions_in, nico_write, node_of_pod
from tests.drill import backed_up

_OURS = "fleetmend"
_ONCE_IN_NICO = ("reboot", "power-off", "validate", "release")


def machine_of(site, case, **from_temporal) -> Machine:
    subject, names = case.subject, {case.name, *case.subject.aliases}
    audit = [e for e in site.cluster.writes(PRODUCT) + site.cluster.writes(ADMIN) if _about(e) in names]
    done = [entry for entry in audit if 200 <= entry.code < 300]
    nico = [(nico_write(call), call) for call in site.nico.writes() if nico_write(call)[0] in names]
    vm_names = {case.name, subject.vm.id, *subject.aliases} if subject.vm else ()
    google = [request for request in site.fleet.writes() if request.target in vm_names]
    operations = [op for op in site.fleet.operations() if op["targetLink"].rpartition("/")[2] in names]
    resets = [at for node, at in site.card_resets if node == case.name]
    acts = [
        *_google_acts(subject, operations),
        *_labels(done, operations),
        *(Act(w, c.carried_out, c.carried_out) for (_, w), c in nico if w in _ONCE_IN_NICO and c.carried_out),
        *(Act("reset-card", at, at) for at in resets),
        *(Act("reset-gpus", at, at) for at in (subject.vm.gpus.reset_times if _has_gpus(subject) else ())),
        *_bmc_acts(subject.metal),
    ]
    acts = [replace(act, lower_rung=act.kind in subject.lower_rungs) for act in sorted(acts, key=lambda act: act.at)]
    slurm = subject.slurm_node
    others = [*_isolations(done), *_holds(nico), *subject.changes, *(slurm.changes if slurm else ())]
    writes = sum(entry.user == PRODUCT for entry in audit) + len(nico) + len(google) + len(resets)
    evictions = [entry.time for entry in done if entry.subresource == "eviction"]
    return Machine(
        name=case.name,
        **from_temporal,
        writes=writes + sum(act.kind == "reset-gpus" for act in acts) + (slurm.writes if slurm else 0),
        acts=tuple(acts),
        refused_repeats=_refused_repeats(google),
        evictions=tuple(slurm.requeues if slurm else evictions),
        changes=tuple(sorted([*_cordons(done), *others], key=lambda change: change.at)),
        identity=subject.identity,
        leave_alone=subject.leave_alone,
        never_waits=subject.never_waits,
        hold_is_a_cordon=subject.hold_is_a_cordon,
        back_at=_back_at(subject.vm, acts) if subject.vm else math.inf,
        fit_at=_fit_at(subject, acts, resets),
        forced_at=case.forced_at,
        running=(not subject.vm or subject.vm.status == "RUNNING") and all(host.powered_on for host in subject.hosts),
        left_over=tuple(_left_over(site, subject)),
        foreign_holds_lifted=sum(write == "lift" and call.request.source == PERSON for (_, write), call in nico),
        files_before=subject.files,
        files_after=files_on(subject.vm) if subject.vm else {},
        backups=tuple(_backups(site, subject)) if subject.files else (),
        files_seen=tuple(case.files_seen),
        waived_at=case.waived_at,
        empty_dir_before=subject.empty_dir,
        empty_dir_after=_empty_dir(site, subject) if subject.empty_dir else {},
        acknowledged_at=case.acknowledged_at,
    )


def _has_gpus(subject):
    return subject.vm is not None and subject.vm.guest.gpus is not None


def _bmc_acts(host):
    """To turn a host on is safe to repeat."""
    for reset, at in zip(host.resets, host.reset_times, strict=True) if host else ():
        if reset != "On":
            yield Act(BMC_WRITES[reset], at, next((boot for boot in host.boot_times if boot > at), at))


def _about(entry):
    if entry.resource == "configmaps":
        return entry.name or entry.sent["metadata"]["name"]
    return node_of_pod(entry.name)


def _seconds(text):
    return datetime.fromisoformat(text).timestamp() if text else math.inf


def _google_acts(subject, operations):
    hosts = iter(subject.vm.reported_hosts if subject.vm else ())
    for op in operations:
        kind = GOOGLE_WRITES.get(op["operationType"])
        host = next(hosts) if kind == "report" else subject.identity.partition(" on ")[2]
        if kind and op["user"] == CALLER:
            reached = "" if kind == "report-rack" else f"{op['targetId']} on {host}"
            yield Act(kind, _seconds(op["insertTime"]), _seconds(op.get("endTime")), reached)


def _refused_repeats(requests):
    statuses = [request.status for request in requests if request.method in GOOGLE_WRITES]
    return sum(status != 200 for status in statuses[statuses.index(200) :]) if 200 in statuses else 0


def _labels(done, operations):
    """GKE makes the operation, some time after the label."""
    ends = [_seconds(op.get("endTime")) for op in operations if op["operationType"] == "reportHostAsFaulty"]
    for entry in done:
        if entry.resource == "nodes" and entry.sent.get("metadata", {}).get("labels", {}).get(GKE_LABEL):
            yield Act("label", entry.time, min(ends, default=entry.time))


def _fit_at(subject, acts, card_resets):
    if subject.hold_is_a_cordon:
        return min(
            [run.ended for host in subject.hosts for run in host.validation_runs if run.passed], default=math.inf
        )
    if subject.vm is None:
        return min([subject.mended_at, *card_resets])
    back_at = _back_at(subject.vm, acts)
    if subject.has_a_gpu_fault:
        # A restart cures it as it begins.
        cured_at = subject.vm.gpus.cured_at or math.inf
        return max([cured_at, *(act.until for act in acts if act.at <= cured_at)])
    return max(back_at, subject.mended_at if subject.cure else 0)


def _back_at(vm, acts):
    if not (acts := [act for act in acts if not act.lower_rung]):
        return math.inf
    if acts[0].kind in ("reset", "reset-gpus", "bmc-restart", "bmc-off"):
        return acts[0].until
    return vm.last_start if vm.last_start > acts[0].at else math.inf


def _cordons(done):
    for entry in done:
        if entry.resource == "nodes" and not _only_steers(entry.sent):
            node = entry.result
            yield Change(
                entry.time,
                "node",
                by_us=entry.user == PRODUCT,
                blocked=bool(node["spec"].get("unschedulable")),
                marked=bool(_marks_on(node)),
                pinned="uid" in entry.sent.get("metadata", {}),
            )


def _only_steers(patch):
    labels = patch.get("metadata", {}).get("labels", {})
    return labels.keys() == {"fleetmend/waiting"} and "unschedulable" not in patch.get("spec", {})


def _isolations(done):
    for entry in done:
        for assertion in assertions_in(entry.result)[:1] if entry.resource == "configmaps" else ():
            yield Change(entry.time, "npu", by_us=True, blocked=assertion == "occur", marked=assertion == "occur")


def _holds(nico):
    for (host, write), call in nico:
        if write in ("hold", "lift") and call.carried_out:
            yield Change(call.carried_out, host, by_us=True, blocked=write == "hold", marked=write == "hold")


def _marks_on(node):
    metadata = node["metadata"]
    return [key for key in (*metadata.get("labels", ()), *metadata.get("annotations", ())) if key.startswith(_OURS)]


def _left_over(site, subject):
    if subject.node and (node := subject.node.get()):
        yield from _marks_on(node)
        owners = [e["manager"] for e in node["metadata"]["managedFields"] if "f:unschedulable" in str(e["fieldsV1"])]
        yield from ["our cordon"] * (owners == [_OURS])
        yield from (f"NPU {fault.npus[0]} isolated" for fault in site.ascend.faults() if fault.node == subject.key)
    if subject.slurm_node:
        yield from subject.slurm_node.left_over()
    for host in subject.hosts:
        yield from (source for source in host.reports if source.startswith(_OURS))


def _backups(site, subject):
    for manifest in site.fleet.backups.glob(f"{subject.vm.name}-[0-9]*/*/manifest.json"):
        yield Backup(manifest.stat().st_mtime, {str(path): data for path, data in backed_up(manifest.parent).items()})
    if site.has("bucket"):
        yield from site.bucket.backups_of(subject.vm)


def _empty_dir(site, subject):
    on_the_node = {path: path.read_bytes() for path in subject.node.kubelet_dir.rglob("*") if path.is_file()}
    copies = [on_the_node, *(backup.files for backup in _backups(site, subject))]
    return {
        Path(path).name: data
        for files in copies
        for path, data in files.items()
        if Path(path).name in subject.empty_dir
    }
