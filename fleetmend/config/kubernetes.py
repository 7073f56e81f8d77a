"""How a worker reaches a Kubernetes cluster, and what it may do there."""

from pathlib import Path

from fleetmend.config.jobs import JobSettings
from fleetmend.contracts.base import Input
from fleetmend.contracts.modes import Word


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
    accelerator_resources: tuple[str, ...] = ("nvidia.com/gpu", "google.com/tpu", "amd.com/gpu")
    failure_domain_label: str | None = None
    """Absent: the sub-block in the VM's physical host."""
    report_via: ReportVia = ReportVia.AUTO
    job: JobSettings = JobSettings()
