"""Sees one Job through on one node, a look at a time. All that it knows between looks is in the Job itself."""

from fleetmend.activities.errors import Denied, Permanent, Transient
from fleetmend.activities.schedulers.kubernetes.client import Json, KubeApi
from fleetmend.activities.schedulers.kubernetes.job_specs import LABEL, Task, digest
from fleetmend.activities.schedulers.kubernetes.job_status import Attempt, age, boot_of, readiness, unreachable
from fleetmend.config.jobs import JobSettings

POD_SECURITY = "pod-security.kubernetes.io/enforce"
_BOOT = "fleetmend/boot"
_POD = "fleetmend/pod-digest"
_DEATHS = "fleetmend/deaths"
_MOST_DEATHS = 3
_SEE_NODE = "Look at the node and its kubelet."


class JobRunner:
    def __init__(self, api: KubeApi, settings: JobSettings, node: str) -> None:
        self._api = api
        self._settings = settings
        self._node = node
        self._jobs = f"/apis/batch/v1/namespaces/{settings.namespace}/jobs"
        self._core = f"/api/v1/namespaces/{settings.namespace}"

    async def look(self, task: Task, *, fresh_for: float | None = None) -> Attempt | None:
        """The attempt that is running or has ended on this boot, or None while one is being started."""
        node, job = await self._read_node(), await self._api.get(f"{self._jobs}/{task.name}")
        if job is None:
            await self._start(task, node)
            return None
        if "deletionTimestamp" in job["metadata"]:
            return None
        attempt = Attempt(job, await self._pod_of(job))
        if _is_stale(attempt, task, node, fresh_for):
            await self.replace(task, attempt)
            return None
        if not attempt.ended:
            self._require_kubelet(node)
            if not attempt.started:
                await self._require_starting(attempt, node)
                return None
        elif attempt.rejection:
            await self.replace(task, attempt)
            raise unreachable(self._node, attempt.rejection, "Check the image and resources in kubernetes.job.")
        return attempt

    async def find(self, name: str) -> Attempt | None:
        """Starts nothing."""
        job = await self._api.get(f"{self._jobs}/{name}")
        return Attempt(job, await self._pod_of(job)) if job else None

    async def replace(self, task: Task, attempt: Attempt, deaths: int = 0) -> None:
        await self.discard(attempt)
        await self._start(task, await self._read_node(), deaths)

    async def revive(self, task: Task, attempt: Attempt) -> None:
        """Follow an attempt that ended without a result with another, unless too many have."""
        deaths = int(attempt.job["metadata"]["annotations"][_DEATHS]) + 1
        if deaths < _MOST_DEATHS:
            await self.replace(task, attempt, deaths)
            return
        await self.discard(attempt)
        message = f"Job {task.name} died {deaths} times on {self._node}, last with {attempt.cause_of_death}."
        fix = "Look for what ends its pods: a memory limit, an eviction, or kubernetes.job.deadline."
        raise Permanent("job_keeps_dying", message, fix=fix)

    async def discard(self, attempt: Attempt) -> None:
        # By UID, since another worker may have replaced it already.
        metadata = attempt.job["metadata"]
        await self.delete(metadata["name"], preconditions={"uid": metadata["uid"]})

    async def delete(self, name: str, **options: Json) -> None:
        # By default a Job's pods outlive it.
        body = {"propagationPolicy": "Background", **options}
        await self._api.request("DELETE", f"{self._jobs}/{name}", body, accept=(404, 409))

    async def _start(self, task: Task, node: Json, deaths: int = 0) -> None:
        self._require_kubelet(node)
        annotations = {_BOOT: boot_of(node), _POD: digest(task.pod), _DEATHS: str(deaths)}
        job = task.job(self._settings, annotations)
        try:
            await self._api.create(self._jobs, job)
        except Permanent as error:
            if error.reason != "not_found":
                raise
            await self._make_namespace(task)
            await self._api.create(self._jobs, job)

    async def _make_namespace(self, task: Task) -> None:
        name = self._settings.namespace
        fix = f"Run `kubectl create namespace {name}` and `kubectl label namespace {name} {POD_SECURITY}=privileged`."
        missing = Permanent("job_namespace_missing", f"There is no namespace {name} for Jobs.", fix=fix)
        if not task.may_make_namespace:
            raise missing
        try:
            await self._api.create(
                "/api/v1/namespaces", {"metadata": {"name": name, "labels": {POD_SECURITY: "privileged"}}}
            )
        except Denied:
            raise missing from None

    async def last_line(self, attempt: Attempt) -> Json | None:
        """Of its log, if that line is a JSON object."""
        return await self._api.get(f"{self._core}/pods/{attempt.pod['metadata']['name']}/log", tailLines="1")

    async def _read_node(self) -> Json:
        node = await self._api.get(f"/api/v1/nodes/{self._node}")
        if node is None:
            raise unreachable(self._node, "it is not registered with Kubernetes", _SEE_NODE)
        return node

    async def _pod_of(self, job: Json) -> Json:
        pods = await self._api.items(f"{self._core}/pods", labelSelector=f"{LABEL}={job['metadata']['name']}")
        # An earlier Job of this name may have left its pod.
        for pod in pods:
            if any(owner["uid"] == job["metadata"]["uid"] for owner in pod["metadata"].get("ownerReferences", ())):
                return pod
        return {}

    def _require_kubelet(self, node: Json) -> None:
        if readiness(node) == "Unknown":
            raise unreachable(self._node, "its kubelet has stopped reporting", _SEE_NODE)

    async def _require_starting(self, attempt: Attempt, node: Json) -> None:
        metadata = attempt.job["metadata"]
        if attempt.obstacle:
            raise self._stuck(attempt, attempt.obstacle)
        if readiness(node) != "True":
            raise unreachable(self._node, "it is not Ready, and its kubelet has not started the pod", _SEE_NODE)
        # A refusal by Pod Security or a quota, and a missing hostPath, are told nowhere but in an Event.
        subject, reason = (attempt.pod, "FailedMount") if attempt.pod else (attempt.job, "FailedCreate")
        selector = f"involvedObject.uid={subject['metadata']['uid']},reason={reason}"
        if events := await self._api.items(f"{self._core}/events", fieldSelector=selector):
            raise self._stuck(attempt, events[-1].get("message", reason))
        if age(metadata["creationTimestamp"]) > self._settings.start_timeout.total_seconds():
            raise self._stuck(attempt, f"it has not started in {self._settings.start_timeout.total_seconds():g} s")

    def _stuck(self, attempt: Attempt, cause: str) -> Transient:
        selected = f"-n {self._settings.namespace} -l {LABEL}={attempt.job['metadata']['name']}"
        return unreachable(self._node, cause, f"See `kubectl describe job,pod {selected}`, and kubernetes.job.")


def _is_stale(attempt: Attempt, task: Task, node: Json, fresh_for: float | None) -> bool:
    annotations = attempt.job["metadata"].get("annotations", {})
    if annotations.get(_BOOT) != boot_of(node):
        return True
    if ended := attempt.ended:
        return fresh_for is not None and age(ended["lastTransitionTime"]) > fresh_for
    # The settings may have been mended since, but work that has begun is left to finish.
    return not attempt.started and annotations.get(_POD) != digest(task.pod)
