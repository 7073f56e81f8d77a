"""Whether a cluster has what pingmesh needs. What cannot be seen is unknown, never in order."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from fleetmend.contracts.base import Record
from fleetmend.contracts.pingmesh import Generation
from fleetmend.contracts.text import some
from fleetmend.diagnosis.pingmesh.daemons import ROOT_VARIABLE, Daemon
from fleetmend.diagnosis.pingmesh.faults import NAMESPACE

OWNER = 9000
RESULT_AGES = range(7, 701)

_AGE_FLAG = re.compile(r"(?<!\S)--?resultMaxAge(?:=|\s+|$)[\"']?([^\s\"';]*)")
_SHARE = f"Mount one shared folder at the same path in NodeD and ClusterD, and set {ROOT_VARIABLE} to it in both."


class Prerequisite(Record):
    name: str
    ok: bool | None
    """None: it could not be seen."""
    summary: str
    fix: str = ""


@dataclass(frozen=True)
class PrerequisiteCheck:
    ok: bool | None
    summary: str
    fix: str = ""

    def named(self, name: str) -> Prerequisite:
        return Prerequisite(name=name, ok=self.ok, summary=self.summary, fix=self.fix)


NO_NODED = PrerequisiteCheck(None, "There is no NodeD pod to look at.", "Install NodeD, then check again.")


def namespace(exists: bool) -> PrerequisiteCheck:
    if exists:
        return PrerequisiteCheck(True, f"The namespace {NAMESPACE} exists.")
    return PrerequisiteCheck(
        False, f"There is no namespace {NAMESPACE}.", f"Run `kubectl create namespace {NAMESPACE}`."
    )


def noded(nodes: Collection[str], pods: Mapping[str, Daemon]) -> PrerequisiteCheck:
    if not nodes:
        return PrerequisiteCheck(
            None, "There is no SuperPoD node on which to look for NodeD.", "Mend `hardware` first."
        )
    if absent := [node for node in nodes if node not in pods]:
        fix = "Install NodeD in the namespace mindx-dl, and label each node as its DaemonSet's nodeSelector asks."
        return PrerequisiteCheck(False, f"NodeD has no pod on {some(absent)}.", fix)
    if stopped := [node for node in nodes if not pods[node].running]:
        fix = f"See why with `kubectl describe pod -n {pods[stopped[0]].namespace} {pods[stopped[0]].name}`."
        return PrerequisiteCheck(False, f"NodeD is not running on {some(stopped)}.", fix)
    return PrerequisiteCheck(True, f"NodeD runs on every node ({len(nodes)}).")


def result_max_age(pods: Sequence[Daemon]) -> PrerequisiteCheck:
    if not pods:
        return NO_NODED
    fix = "Give NodeD -resultMaxAge=DAYS, from 7 to 700, in its DaemonSet's args."
    ages = {pod.node: _age(pod.command) for pod in pods}
    if bad := {node: age for node, age in ages.items() if age is not None and _go_int(age) not in RESULT_AGES}:
        shown = some(age[:20] or "empty" for age in bad.values())
        return PrerequisiteCheck(
            False, f"resultMaxAge is {shown} on {some(bad)}, with which NodeD does not start.", fix
        )
    if hidden := [node for node, age in ages.items() if age is None]:
        return PrerequisiteCheck(None, f"NodeD's pod on {some(hidden)} does not show its resultMaxAge.", fix)
    return PrerequisiteCheck(True, f"resultMaxAge is {some(map(str, ages.values()))} days.")


def clusterd(nodeds: Sequence[Daemon], clusterds: Sequence[Daemon]) -> PrerequisiteCheck:
    fix = "Install ClusterD in the namespace mindx-dl, or see why its pod does not run."
    if any(pod.running for pod in clusterds):
        return PrerequisiteCheck(True, "ClusterD runs.")
    if clusterds:
        return PrerequisiteCheck(False, f"ClusterD's pod {clusterds[0].name} is not running.", fix)
    if _all_mesh(nodeds):
        return PrerequisiteCheck(
            True, "ClusterD is absent. MindCluster 7.0 and 7.1 probe without it, but isolate no NPU."
        )
    return PrerequisiteCheck(
        _needed(nodeds), "ClusterD is absent. From MindCluster 7.2 no probe starts without it.", fix
    )


def device_plugin(nodes: Collection[str], reported: Collection[str], clusterds: Sequence[Daemon]) -> PrerequisiteCheck:
    if not (nodes and any(pod.running for pod in clusterds)):
        return PrerequisiteCheck(
            None, "Only a ClusterD that runs shows whose devices it knows.", "Mend the lines above first."
        )
    if absent := [node for node in nodes if node not in reported]:
        summary = f"ClusterD knows no devices of {some(absent)}, so an NPU cannot be isolated there."
        return PrerequisiteCheck(False, summary, "Install Ascend Device Plugin there, or see why its pod does not run.")
    return PrerequisiteCheck(True, f"ClusterD knows the devices of every node ({len(nodes)}).")


def topology(super_pods: Collection[str], written: Collection[str], clusterds: Sequence[Daemon]) -> PrerequisiteCheck:
    absent = [f"super-pod-{each}" for each in super_pods if each not in written]
    if not super_pods:
        return PrerequisiteCheck(
            None, "There is no SuperPoD whose topology could be looked for.", "Mend `hardware` first."
        )
    if not absent:
        return PrerequisiteCheck(True, "Each SuperPoD has its super-pod-<id>.")
    summary = f"There is no ConfigMap {some(absent)} with the label app=pingmesh."
    if clusterds:
        return PrerequisiteCheck(
            None, summary, "ClusterD writes it once detection is on: run `fleetmend pingmesh enable`."
        )
    return PrerequisiteCheck(False, summary, "Run `fleetmend pingmesh topology --apply`.")


def needs_no_storage(nodeds: Sequence[Daemon]) -> PrerequisiteCheck | None:
    if _all_mesh(nodeds) and not any(pod.root for pod in nodeds):
        return PrerequisiteCheck(True, "MindCluster 7.0 and 7.1 probe without shared storage.")
    return None


def shared_storage(nodeds: Sequence[Daemon], clusterds: Sequence[Daemon]) -> PrerequisiteCheck:
    if not nodeds:
        return NO_NODED
    if unneeded := needs_no_storage(nodeds):
        return unneeded
    pods = [*nodeds, *clusterds]
    if unset := [pod.name for pod in pods if pod.root is None and not pod.root_is_hidden]:
        ok = False if any(pod.root for pod in pods) else _needed(nodeds)
        return PrerequisiteCheck(
            ok, f"{ROOT_VARIABLE} is not set in {some(unset)}. From MindCluster 7.2 probes need it.", _SHARE
        )
    if len(roots := {pod.root: pod.name for pod in pods if pod.root}) > 1:
        shown = some(f"{root} in {name}" for root, name in roots.items())
        return PrerequisiteCheck(False, f"{ROOT_VARIABLE} differs: {shown}.", _SHARE)
    if private := [pod.name for pod in pods if pod.root and (pod.mount is None or pod.mount.kind == "emptyDir")]:
        return PrerequisiteCheck(False, f"No shared volume is mounted at {some(roots)} in {some(private)}.", _SHARE)
    mounts = {pod.mount: pod.name for pod in pods if pod.mount}
    if read_only := [pod.name for pod in pods if pod.mount and pod.mount.read_only]:
        return PrerequisiteCheck(
            False, f"{some(roots)} is read-only in {some(read_only)}.", "Both daemons write there."
        )
    if hidden := [pod.name for pod in pods if pod.root_is_hidden]:
        return PrerequisiteCheck(None, f"The spec of {some(hidden)} does not show {ROOT_VARIABLE}.", _SHARE)
    if len(mounts) > 1:
        # Two claims, host paths or server names may yet lead to one folder; two paths on one server do not.
        sources = {(mount.kind, mount.place.rpartition(":")[0]) for mount in mounts}
        one_server = len(sources) == 1 and all(source for _, source in sources)
        shown = some(f"{mount.kind} {mount.place} in {name}" for mount, name in mounts.items())
        return PrerequisiteCheck(
            False if one_server else None, f"{some(roots)} comes from different volumes: {shown}.", _SHARE
        )
    if not clusterds:
        return PrerequisiteCheck(None, f"NodeD has {some(roots)}, but there is no ClusterD to compare it with.", _SHARE)
    return PrerequisiteCheck(True, f"NodeD and ClusterD share {some(roots)}.")


def storage_owner(root: str, uid: int) -> PrerequisiteCheck:
    if uid == OWNER:
        return PrerequisiteCheck(True, f"UID {OWNER} owns {root}.")
    fix = f"Run `chown {OWNER}:{OWNER}` on that folder, on its server."
    return PrerequisiteCheck(False, f"UID {uid} owns {root}, but ClusterD writes there as UID {OWNER}.", fix)


def _all_mesh(nodeds: Sequence[Daemon]) -> bool:
    return {pod.generation for pod in nodeds} == {Generation.MESH}


def _needed(nodeds: Sequence[Daemon]) -> bool | None:
    """The `ok` of something absent that only the ring needs."""
    return False if any(pod.generation is Generation.RING for pod in nodeds) else None


def _age(command: str) -> str | None:
    """None if a variable or a script decides. The flag is optional, whatever the vendor's page says."""
    if given := _AGE_FLAG.findall(command):
        return None if "$" in given[-1] else str(given[-1])
    return "7" if re.search(r"(?:^|[\s/])noded(?:\s|$)", command) and "$" not in command else None


def _go_int(text: str) -> int | None:
    try:
        return int(re.sub(r"^0(?=[0-9])", "0o", text), 0) if text.isascii() else None
    except ValueError:
        return None
