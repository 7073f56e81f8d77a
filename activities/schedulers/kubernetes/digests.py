"""The little that we keep of the API's nodes, pods and disruption budgets."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from fleetmend.activities.schedulers.kubernetes import devices, gke, marks, taints, volumes
from fleetmend.activities.schedulers.kubernetes.client import Json
from fleetmend.config.kubernetes import KubernetesSettings
from fleetmend.contracts.nodes import Node
from fleetmend.contracts.targets import VmName
from fleetmend.diagnosis.pods import DisruptionBudget, Pod, Requirement

INSTANCE_ID_ANNOTATION = "container.googleapis.com/instance_id"
MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
CORDON_TAINT = "node.kubernetes.io/unschedulable"


def node_from(raw: Json, settings: KubernetesSettings) -> Node:
    metadata, status = raw["metadata"], raw.get("status", {})
    labels = metadata.get("labels", {})
    conditions = {condition["type"]: condition["status"] for condition in status.get("conditions", ())}
    resources = settings.accelerator_resources
    offered, capacity = (devices.counts(status.get(kind, {}), resources) for kind in ("allocatable", "capacity"))
    named = [count for resource, count in offered.items() if resource in resources]
    return Node(
        name=metadata["name"],
        uid=metadata["uid"],
        vm=vm_path(raw),
        instance_id=metadata.get("annotations", {}).get(INSTANCE_ID_ANNOTATION),
        ready={"True": True, "False": False}.get(conditions.get("Ready", "")),
        boot_id=status.get("nodeInfo", {}).get("bootID") or None,
        system_uuid=status.get("nodeInfo", {}).get("systemUUID") or None,
        accelerators=sum(named) if named else None,
        devices=offered or None,
        devices_due=marks.devices_due(raw) or (offered | capacity) or None,
        replicas=devices.replicas(labels),
        mig_replicas=devices.mig_replicas(labels, offered) or None,
        taints=taints.repelling(raw),
        domain=labels.get(settings.failure_domain_label),
        cordoned=bool(raw["spec"].get("unschedulable")),
        mark=marks.mark_of(raw),
        foreign_cordon=marks.foreign_cordon(raw),
        opted_out=_opt_out(labels, settings.opt_out_labels),
        gke=gke.report_of(raw, settings.report_via),
    )


def vm_path(raw: Json) -> str | None:
    provider_id = raw["spec"].get("providerID", "")
    try:
        return str(VmName.parse(provider_id)) if provider_id.startswith("gce://") else None
    except ValueError:
        return None


def pod_from(raw: Json, *, saves_empty_dirs: bool = False) -> Pod:
    metadata, spec = raw["metadata"], raw["spec"]
    controller: Json = next((o for o in metadata.get("ownerReferences", ()) if o.get("controller")), {})
    given_up = () if saves_empty_dirs else volumes.given_up(raw)
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        phase=raw.get("status", {}).get("phase", "Pending"),
        ready=any(c["type"] == "Ready" and c["status"] == "True" for c in raw.get("status", {}).get("conditions", ())),
        labels=metadata.get("labels", {}),
        controller=controller.get("kind"),
        controller_name=controller.get("name", ""),
        mirror=MIRROR_ANNOTATION in metadata.get("annotations", ()),
        empty_dirs=tuple(name for name in volumes.with_data(raw) if name not in given_up),
        given_up=given_up,
        finalizers=tuple(metadata.get("finalizers", ())),
        tolerates_cordon=any(
            toleration.get("key", "") in ("", CORDON_TAINT) and toleration.get("effect", "") in ("", "NoSchedule")
            for toleration in spec.get("tolerations", ())
        ),
        created=_time(metadata.get("creationTimestamp")),
        grace_ends=_time(metadata.get("deletionTimestamp")),
        grace_seconds=metadata.get("deletionGracePeriodSeconds"),
    )


def budget_from(raw: Json) -> DisruptionBudget:
    metadata, status, selector = raw["metadata"], raw.get("status", {}), raw["spec"].get("selector")
    evaluated = status.get("observedGeneration", 0) >= metadata.get("generation", 1)
    return DisruptionBudget(
        namespace=metadata["namespace"],
        name=metadata["name"],
        selector=None if selector is None else _requirements(selector),
        healthy=status.get("currentHealthy", 0) if evaluated else None,
        needed=status.get("desiredHealthy", 0),
        allowed=status.get("disruptionsAllowed", 0),
        frees_unready=raw["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
    )


def _requirements(selector: Json) -> tuple[Requirement, ...]:
    return (
        *(Requirement(key, "In", (value,)) for key, value in selector.get("matchLabels", {}).items()),
        *(
            Requirement(e["key"], e["operator"], tuple(e.get("values", ())))
            for e in selector.get("matchExpressions", ())
        ),
    )


def _opt_out(labels: Mapping[str, str], rules: Iterable[str]) -> str | None:
    for rule in rules:
        key, exact, wanted = rule.partition("=")
        if key in labels and (labels[key] == wanted if exact else labels[key].lower() != "false"):
            return f"the label {key}={labels[key]}"
    return None


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None
