"""Kubernetes: the API server says what this account may do. It stores no such question."""

import asyncio

from fleetmend.activities.errors import AdapterError, Denied
from fleetmend.activities.schedulers.kubernetes.client import KubeApi
from fleetmend.activities.schedulers.kubernetes.job_runner import POD_SECURITY
from fleetmend.contracts.text import counted
from fleetmend.workers.doctor.checks import Check, Checks, failed, failure, ok, unchecked, warning
from fleetmend.workers.doctor.nodes import mapping
from fleetmend.workers.doctor.permissions import Access, Feature, kubernetes_features
from fleetmend.workers.doctor.pool import Pool

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


async def nodes(pool: Pool) -> Checks:
    name = "kubernetes.nodes"
    try:
        found = await pool.nodes()
    except AdapterError as error:
        yield failure("kubernetes", error)
        if pool.settings.kind is None:
            yield unchecked(name, "The nodes could not be listed.")
        return
    yield ok("kubernetes", f"The cluster has {counted(len(found), 'node')}.")
    if pool.settings.kind is None:
        paths = {node.vm for node in found}
        fix = (
            "Check that kubernetes.context is this pool's cluster, and that spec.providerID is gce://PROJECT/ZONE/NAME."
        )
        yield await mapping(name, pool, lambda vm: vm.path in paths, fix)


async def rights(pool: Pool) -> Checks:
    api, runs_jobs = pool.schedulers.kube_api(pool.name), pool.settings.uses_jobs and pool.enters_guests
    try:
        for feature in kubernetes_features(pool.settings, runs_jobs=runs_jobs):
            check = await _review(api, feature)
            yield pool.for_acting(check) if feature.acts else check
    except AdapterError as error:
        yield unchecked("kubernetes.rights", error.message)
        return
    if runs_jobs:
        yield pool.for_acting(await _job_namespace(api))


async def _review(api: KubeApi, feature: Feature) -> Check:
    name = f"kubernetes.{feature.name}"
    answers = await asyncio.gather(*(_allowed(api, access) for access in feature.needs))
    if not (lacking := [str(access) for access, allowed in zip(feature.needs, answers, strict=True) if not allowed]):
        return ok(name, f"May {feature.purpose}.")
    fix = f"Grant this account: {', '.join(lacking)}. The Helm chart and docs/setup/kubernetes.md have the rules."
    return (warning if feature.optional else failed)(name, f"This account may not {feature.purpose}.", fix)


async def _allowed(api: KubeApi, access: Access) -> bool:
    resource, _, subresource = access.resource.partition("/")
    attributes = access._asdict() | {"resource": resource, "subresource": subresource}
    reply = await api.request("POST", _REVIEWS, {"spec": {"resourceAttributes": attributes}})
    return reply.body.get("status", {}).get("allowed") is True


async def _job_namespace(api: KubeApi) -> Check:
    name, where = "kubernetes.job_namespace", api.settings.job.namespace
    if where == "default":
        summary = "Whoever can create a Job in the namespace default can forge a verified backup."
        return failed(name, summary, "Give kubernetes.job.namespace a namespace of its own, or leave it unset.")
    label = f"`kubectl label --overwrite namespace {where} {POD_SECURITY}=privileged`"
    try:
        namespace = await api.get(f"/api/v1/namespaces/{where}")
    except Denied:
        fix = f"See that it exists and admits privileged pods: `kubectl get namespace {where} --show-labels`."
        return unchecked(name, f"This account may not read the namespace {where}, and no run needs to.", fix)
    fix = f"Run {label}."
    if namespace is None and await _allowed(api, Access("create", "namespaces")):
        return ok(name, f"The first Job will create the namespace {where}.")
    if namespace is None:
        return failed(
            name, f"There is no namespace {where} for Jobs.", f"Run `kubectl create namespace {where}`, then {label}."
        )
    level = namespace["metadata"].get("labels", {}).get(POD_SECURITY)
    if level is None:
        return unchecked(name, f"The namespace {where} has the cluster's default Pod Security level.", fix)
    if level != "privileged":
        return failed(name, f"Pod Security {level} in the namespace {where} would refuse the Jobs.", fix)
    return ok(name, f"The namespace {where} admits privileged pods.")
