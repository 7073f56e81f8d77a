"""Looks at what pingmesh needs. It only reads, and a missing permission makes an answer unknown."""

from collections.abc import Awaitable, Sequence
from typing import TypeVar

from fleetmend.activities.ascend.detection import read_detection
from fleetmend.activities.ascend.faults import read_devices
from fleetmend.activities.ascend.inventory import AscendInventory, daemons, read_inventory
from fleetmend.activities.ascend.node_logs import START_WITHIN
from fleetmend.activities.ascend.shared_storage import owner_of
from fleetmend.activities.errors import AdapterError, Denied, Permanent
from fleetmend.activities.schedulers.kubernetes.client import KubeApi
from fleetmend.config.ascend import AscendSettings
from fleetmend.contracts.text import some
from fleetmend.diagnosis.pingmesh import prerequisites as rules
from fleetmend.diagnosis.pingmesh.daemons import ROOT_VARIABLE, Daemon, by_node
from fleetmend.diagnosis.pingmesh.detection import command
from fleetmend.diagnosis.pingmesh.faults import NAMESPACE
from fleetmend.diagnosis.pingmesh.hardware import SUPPORTED
from fleetmend.diagnosis.pingmesh.prerequisites import Prerequisite, PrerequisiteCheck

T = TypeVar("T")

_FROM_PODS = ("noded", "result_max_age", "clusterd", "topology", "shared_storage", "storage_owner")


async def check_prerequisites(
    api: KubeApi, settings: AscendSettings, super_pod: str | None = None
) -> list[Prerequisite]:
    """For one SuperPoD, or for all. Raises if the nodes cannot be listed, or `super_pod` is not a supported one."""
    inventory = await read_inventory(api)
    super_pods = list(inventory.super_pods) if super_pod is None else [inventory.require(super_pod)]
    namespace = await _seen(api.get(f"/api/v1/namespaces/{NAMESPACE}"))
    findings = {
        "hardware": _hardware(inventory, super_pods),
        "namespace": namespace if isinstance(namespace, PrerequisiteCheck) else rules.namespace(namespace is not None),
    }
    from_pods = await _seen(_from_pods(api, settings, inventory, super_pods))
    findings |= dict.fromkeys(_FROM_PODS, from_pods) if isinstance(from_pods, PrerequisiteCheck) else from_pods
    findings["device_plugin"] = await _seen(_device_plugin(api, inventory, super_pods))
    findings["detection"] = await _seen(_detection(api, super_pods))
    return [finding.named(name) for name, finding in findings.items()]


async def _seen(look: Awaitable[T]) -> T | PrerequisiteCheck:
    try:
        return await look
    except Denied as error:
        return PrerequisiteCheck(
            None, error.message, "Grant that permission; docs/setup/pingmesh-detection.md lists the rules."
        )


def _hardware(inventory: AscendInventory, super_pods: list[str]) -> PrerequisiteCheck:
    try:
        inventory.refuse_other_hardware()
    except Permanent as error:
        return PrerequisiteCheck(False, error.message, f"Use a cluster of {SUPPORTED} nodes.")
    if not super_pods:
        fix = "Install Ascend Device Plugin, which annotates the nodes, or write a super-pod-<id> ConfigMap."
        return PrerequisiteCheck(False, f"No node is known to be in an {SUPPORTED}.", fix)
    return PrerequisiteCheck(True, f"{SUPPORTED} {some(super_pods)}.")


async def _detection(api: KubeApi, super_pods: list[str]) -> PrerequisiteCheck:
    detection = await read_detection(api)
    off = [each for each in super_pods if detection.why_off(each)]
    if not off:
        return PrerequisiteCheck(True, "Detection is on.")
    # Off in only some is somebody's choice.
    summary = f"Detection is off in SuperPoD {some(off)}: {detection.why_off(off[0])}."
    return PrerequisiteCheck(off != super_pods, summary, f"Run `{command('enable', off[0])}`.")


async def _device_plugin(api: KubeApi, inventory: AscendInventory, super_pods: list[str]) -> PrerequisiteCheck:
    nodes = [node for each in super_pods for node in inventory.super_pods[each]]
    return rules.device_plugin(nodes, await read_devices(api), await daemons(api, "clusterd"))


async def _from_pods(
    api: KubeApi, settings: AscendSettings, inventory: AscendInventory, super_pods: list[str]
) -> dict[str, PrerequisiteCheck]:
    nodes = [node for each in super_pods for node in inventory.super_pods[each]]
    pods = by_node(await daemons(api, "noded"))
    nodeds = [pods[node] for node in nodes if node in pods]
    clusterds = [pod for pod in await daemons(api, "clusterd") if not pod.ending]
    reachable = [pod for pod in nodeds if pod.running and inventory.nodes[pod.node].ready]
    findings = (
        rules.noded(nodes, pods),
        rules.result_max_age(nodeds),
        rules.clusterd(nodeds, clusterds),
        rules.topology(super_pods, inventory.topologies, clusterds),
        rules.shared_storage(nodeds, clusterds),
        rules.needs_no_storage(nodeds) or await _owner(api, settings, reachable),
    )
    return dict(zip(_FROM_PODS, findings, strict=True))


async def _owner(api: KubeApi, settings: AscendSettings, nodeds: Sequence[Daemon]) -> PrerequisiteCheck:
    fix = f"Check with `stat` that UID {rules.OWNER} owns the shared folder."
    try:
        if root := settings.shared_storage:
            return rules.storage_owner(str(root), await owner_of(root, api.timeout))
        for pod in nodeds:
            if pod.root:
                argv = ["stat", "-L", "-c", "%u", "--", pod.root]
                uid = await api.exec(pod.namespace, pod.name, pod.container, argv, start_within=START_WITHIN)
                return rules.storage_owner(pod.root, int(uid))
    except AdapterError as error:
        if error.reason == "shared_storage_missing":
            return PrerequisiteCheck(False, error.message, error.fix)
        return PrerequisiteCheck(None, error.message, fix)
    except ValueError:
        return PrerequisiteCheck(None, "`stat` in NodeD's pod printed no UID.", fix)
    return PrerequisiteCheck(None, f"No running NodeD shows {ROOT_VARIABLE}, so its owner was not seen.", fix)
