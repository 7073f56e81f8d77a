"""How a worker reaches a Kubernetes cluster, and what it may do there."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, field_validator

from fleetmend.config.jobs import JobSettings
from fleetmend.config.patterns import Patterns
from fleetmend.contracts.base import Input
from fleetmend.contracts.modes import Word

_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:[a-z0-9][a-z0-9.-]{{0,252}}/)?{_NAME}"


def _key(typed: str) -> str:
    if not re.fullmatch(_KEY, typed):
        raise ValueError(
            f"{typed[:100]!r} is no name that a node can have; write one exactly as `kubectl describe node` shows it, "
            "like example.com/name, with the domain in lower case"
        )
    return typed


Key = Annotated[str, AfterValidator(_key)]
"""Of a label or a resource."""


class ReportVia(Word):
    AUTO = "auto"
    """The label on a GKE node that is recent enough; otherwise the API."""
    LABEL = "label"
    API = "api"


class KubernetesSettings(Input):
    kubeconfig: Path | None = None
    """Absent: the pod's service account, or else KUBECONFIG or ~/.kube/config."""
    context: str | None = None
    opt_out_labels: tuple[str, ...] = ("fleetmend/opt-out",)
    """Each `key` (any value but false) or `key=value`."""
    accelerator_resources: tuple[Key, ...] = ("nvidia.com/gpu", "google.com/tpu", "amd.com/gpu", "huawei.com/Ascend910")
    failure_domain_label: Key | None = None
    """Absent: the sub-block in the VM's physical host."""
    report_via: ReportVia = ReportVia.AUTO
    kubelet_dir: str = "/var/lib/kubelet"
    """The kubelet's --root-dir, which holds the emptyDir volumes. `{name}` stands for the node's name."""
    job: JobSettings = JobSettings()
    watch_conditions: bool = False
    """Take the conditions of the pool's nodes as alerts, for its routes."""
    nvsentinel_actions: Patterns = ()
    """Answer NVSentinel's ExternalRemediationRequests whose action fits one of these shell patterns."""

    @field_validator("kubelet_dir")
    @classmethod
    def _absolute(cls, path: str) -> str:
        if not path.startswith("/") or {"{", "}"} & set(path.replace("{name}", "")):
            raise ValueError("give an absolute path, in which only {name} is filled in")
        return path

    @field_validator("opt_out_labels")
    @classmethod
    def _labels(cls, rules: tuple[str, ...]) -> tuple[str, ...]:
        # A rule that can never match would protect nothing, silently.
        for rule in rules:
            if not re.fullmatch(r"[\w./-]+(=[\w.-]*)?", rule):
                raise ValueError(f"{rule!r} is neither `key` nor `key=value`")
            _key(rule.partition("=")[0])
        return rules
