"""What each piece of work on a node looks like as a Job."""

import hashlib
import json
import math
from dataclasses import dataclass

from fleetmend.activities.errors import Permanent
from fleetmend.activities.guest import wire
from fleetmend.activities.guest.agent.failure import Failure
from fleetmend.activities.guest.agent.host import ON_THE_HOST
from fleetmend.activities.guest.agent.spec import Spec, is_within
from fleetmend.activities.schedulers.kubernetes.client import Json
from fleetmend.config.jobs import JobSettings, Quantities

LABEL = "fleetmend/job"
CONTAINER = "fleetmend"
_REPLY_FILE = "/dev/termination-log"
_AGENT_STATE = "/root/.local/state/fleetmend"
_WRITES_PATHS = ("restore", "set_aside", "put_back", "clear")
_WRITES_DESTINATION = ("survey", "copy_early", "back_up", "delete", "restore", "evidence")
_READS_DESTINATION = ("check_source", "describe", "list")
# A check's own clock starts with its container, and a Job's before the image is pulled.
_ROOM_TO_START = 3600


@dataclass(frozen=True)
class Task:
    name: str
    pod: Json
    deadline: float
    may_make_namespace: bool = True

    def job(self, settings: JobSettings, annotations: dict[str, str]) -> Json:
        labels = {LABEL: self.name, "app.kubernetes.io/managed-by": "fleetmend"}
        # A service mesh's sidecar would keep the Job running after its work is done.
        pod_metadata = {
            "labels": labels | {"sidecar.istio.io/inject": "false"},
            "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "linkerd.io/inject": "disabled"},
        }
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": self.name, "labels": labels, "annotations": annotations},
            "spec": {
                # Only a worker may resume. A pod that Kubernetes began after a reboot would back up a wiped disk.
                "backoffLimit": 0,
                "activeDeadlineSeconds": math.ceil(self.deadline),
                "ttlSecondsAfterFinished": math.ceil(settings.keep_for.total_seconds()),
                "template": {"metadata": pod_metadata, "spec": self.pod},
            },
        }


@dataclass(frozen=True)
class _Folder:
    """A directory of the host, which the container sees at the same path unless `seen_at` says otherwise."""

    path: str
    writable: bool
    create: bool
    seen_at: str = ""

    def volume(self) -> Json:
        kind = "DirectoryOrCreate" if self.create else "Directory"
        return {"name": digest(self.path, self.seen_at), "hostPath": {"path": self.path, "type": kind}}

    def mount(self) -> Json:
        return {
            "name": self.volume()["name"],
            "mountPath": self.seen_at or self.path,
            "readOnly": not self.writable,
            "mountPropagation": "HostToContainer",
        }


def digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:20]


def job_name(node: str, request: Json) -> str:
    return f"fleetmend-{request['operation'].replace('_', '-')}-{digest(node, request)}"


def agent_task(settings: JobSettings, node: str, request: Json) -> Task:
    folders = _folders(settings, request)
    container = {
        "image": settings.image,
        "command": wire.foreground_command(request, _REPLY_FILE),
        # Nothing less can read a disk that is not mounted, or see every extended attribute.
        "securityContext": {"runAsUser": 0, "privileged": True},
        "volumeMounts": [folder.mount() for folder in folders],
    }
    volumes = [folder.volume() for folder in folders]
    # The agent reads the host's mounts from its first process.
    pod = {**_pod(settings, node, container, settings.resources), "hostPID": True, "volumes": volumes}
    return Task(job_name(node, request), pod, settings.deadline.total_seconds())


def check_task(settings: JobSettings, node: str, command: str, check_id: str, timeout: float) -> Task:
    """Without the agent, since neither the host nor the site's image need have Python."""
    # The kubelet would expand $(NAME), and turn $$ into $.
    check = ["timeout", "-s", "KILL", f"{timeout:g}", "sh", "-c", command.replace("$", "$$")]
    container: Json
    if settings.validation_image:
        container = {"image": settings.validation_image, "command": check}
        container["securityContext"] = {"privileged": settings.validation_privileged}
        placement: Json = {"runtimeClassName": settings.validation_runtime_class}
    else:
        container = {"image": settings.image, "command": [*ON_THE_HOST, *check]}
        container["securityContext"] = {"privileged": True, "runAsUser": 0}
        placement = {"hostPID": True}
    pod = _pod(settings, node, container, settings.resources | settings.validation_resources)
    name = job_name(node, {"operation": "validate", "check_id": check_id})
    return Task(name, pod | placement, timeout + _ROOM_TO_START)


def _folders(settings: JobSettings, request: Json) -> list[_Folder]:
    always = [
        _Folder(settings.state_dir, writable=True, create=True, seen_at=_AGENT_STATE),
        # Its links name the disks that are Local SSD.
        _Folder("/dev/disk", writable=False, create=True),
    ]
    if "spec" not in request:
        return always[1:] if request["operation"] == "probe" else always
    try:
        spec = Spec.parse(request["spec"])
    except Failure as failure:
        raise wire.error_in(failure.reply()) from None
    if any(is_within(settings.state_dir, path) for path in spec.paths):
        message = f"Job state would be kept in {settings.state_dir}, which is being saved."
        raise Permanent("state_unusable", message, fix="Move kubernetes.job.state_dir to the boot disk.")
    operation = request["operation"]
    paths = () if operation == "locate" else sorted({*spec.paths, *request["spec"]["mounts"]})
    folders = [
        *always,
        # Never created for a backup: a mistyped path would pass for an empty disk.
        *(_Folder(path, writable=operation in _WRITES_PATHS, create=operation == "restore") for path in paths),
    ]
    if not spec.in_bucket and spec.destination not in paths and operation in _WRITES_DESTINATION + _READS_DESTINATION:
        folders.append(_Folder(spec.destination, writable=operation in _WRITES_DESTINATION, create=False))
    return folders


def _pod(settings: JobSettings, node: str, container: Json, resources: Quantities) -> Json:
    reply = {"terminationMessagePath": _REPLY_FILE, "terminationMessagePolicy": "FallbackToLogsOnError"}
    return {
        "nodeName": node,
        "tolerations": [{"operator": "Exists"}],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 5,
        "enableServiceLinks": False,
        "serviceAccountName": settings.service_account,
        "automountServiceAccountToken": settings.mount_token,
        "priorityClassName": settings.priority_class,
        "imagePullSecrets": [{"name": name} for name in settings.image_pull_secrets],
        "containers": [{"name": CONTAINER, "resources": {"limits": resources}, **reply, **container}],
    }
