"""Reads and writes pingmesh-config and super-pod-<id>. Each write is a compare-and-set of only our keys."""

from collections.abc import Mapping

from fleetmend.activities.ascend.inventory import CONFIG_MAPS, daemons, read_inventory
from fleetmend.activities.errors import Permanent, Transient
from fleetmend.activities.schedulers.kubernetes.client import FIELD_MANAGER, Json, KubeApi
from fleetmend.diagnosis.pingmesh.detection import CONFIG_NAME, GLOBAL, LABELS, Change, Detection, plan_change
from fleetmend.diagnosis.pingmesh.faults import NAMESPACE
from fleetmend.diagnosis.pingmesh.hardware import TOPOLOGY_KEY
from fleetmend.diagnosis.pingmesh.topology_plan import TOPOLOGY_LABELS, TopologyPlan, plan_topology

ATTEMPTS = 5


async def read_detection(api: KubeApi) -> Detection:
    return Detection.of(await api.get(f"{CONFIG_MAPS}/{CONFIG_NAME}"))


async def set_detection(
    api: KubeApi, super_pod: str | None, *, on: bool, interval: int | None = None, dry_run: bool = False
) -> Change:
    """Without `super_pod`, sets the global entry."""
    inventory = await read_inventory(api)
    if on:
        inventory.refuse_other_hardware()
    for _ in range(ATTEMPTS):
        found = await api.get(f"{CONFIG_MAPS}/{CONFIG_NAME}")
        before = Detection.of(found)
        # An entry may outlive its SuperPoD, and must still be mendable.
        left_over = not on and super_pod in before.data
        key = GLOBAL if super_pod is None else super_pod if left_over else inventory.require(super_pod)
        change = plan_change(before, key, on=on, interval=interval, super_pods=inventory.super_pods)
        if change.obstacles:
            message = f"Detection was not enabled, and {CONFIG_NAME} is unchanged."
            raise Permanent("detection_invalid", message, fix=" ".join(change.obstacles))
        if not change.changed or await _write(api, CONFIG_NAME, found, LABELS, {key: change.after.data[key]}, dry_run):
            return change
    raise _contended(CONFIG_NAME)


async def generate_topologies(
    api: KubeApi, super_pod: str | None, *, apply: bool = False, dry_run: bool = False
) -> list[TopologyPlan]:
    inventory = await read_inventory(api)
    inventory.refuse_other_hardware()
    super_pods = list(inventory.super_pods) if super_pod is None else [inventory.require(super_pod)]
    if not super_pods:
        fix = "Install Ascend Device Plugin, which writes superPodID and baseDeviceInfos."
        raise Permanent("not_found", "No node has the annotations from which a topology is made.", fix=fix)
    if apply and (owners := [pod.name for pod in await daemons(api, "clusterd") if not pod.ending]):
        message = f"Nothing was written: ClusterD ({owners[0]}) keeps super-pod-<id> itself, and would overwrite ours."
        raise Permanent(
            "clusterd_present", message, fix="It does so while detection is on: `fleetmend pingmesh enable`."
        )

    async def plan(each: str) -> tuple[Json | None, TopologyPlan]:
        found = await api.get(f"{CONFIG_MAPS}/super-pod-{each}")
        planned = plan_topology(each, inventory.nodes, found)
        if planned.obstacle:
            fix = "Check those nodes' annotations, and Ascend Device Plugin's log there."
            raise Permanent("topology_invalid", f"{planned.name} cannot be made: {planned.obstacle}.", fix=fix)
        return found, planned

    async def write(each: str) -> TopologyPlan:
        for _ in range(ATTEMPTS):
            found, planned = await plan(each)
            data = {TOPOLOGY_KEY: planned.text}
            if not planned.changed or await _write(api, planned.name, found, TOPOLOGY_LABELS, data, dry_run):
                return planned
        raise _contended(f"super-pod-{each}")

    # All are planned first, so that one that cannot be made stops the rest before anything is written.
    plans = [(await plan(each))[1] for each in super_pods]
    return [await write(each) for each in super_pods] if apply else plans


async def _write(
    api: KubeApi, name: str, found: Json | None, labels: Mapping[str, str], data: Mapping[str, str], dry_run: bool
) -> bool:
    """False if someone else wrote since `found` was read. A dry run sends nothing, so it needs no right to write."""
    if dry_run:
        return True
    if found is not None:
        metadata = {"resourceVersion": found["metadata"]["resourceVersion"], "labels": labels}
        return await api.patch(f"{CONFIG_MAPS}/{name}", {"metadata": metadata, "data": data}) is not None
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}, "data": data}
    reply = await api.request("POST", CONFIG_MAPS, body, query={"fieldManager": FIELD_MANAGER}, accept=(404, 409))
    if reply.status == 404:
        message = f"{name} was not written: there is no namespace {NAMESPACE}."
        raise Permanent("namespace_missing", message, fix=f"Run `kubectl create namespace {NAMESPACE}`.")
    return reply.ok


def _contended(name: str) -> Transient:
    message = f"{name} was not written: someone else changed it each of {ATTEMPTS} times that we tried."
    return Transient("scheduler_conflict", message, fix="Find out what keeps writing it, then try again.")
