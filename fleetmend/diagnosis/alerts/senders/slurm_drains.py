"""The reason with which a health check has drained a Slurm node."""

from datetime import datetime

from fleetmend.contracts.alerts import Alert, Source
from fleetmend.diagnosis.alerts.senders.node_conditions import with_its_code

SLURM_DRAIN = "SlurmDrain"


def alerts_of_a_drain(node: str, reason: str, since: datetime | None) -> list[Alert]:
    labels = {"alertname": SLURM_DRAIN, "source": Source.SLURM.value, "node": node, "reason": reason}
    # scontrol prints that time with no zone, and under a prefix such as ssh it need not be ours.
    alert = Alert(source=Source.SLURM, labels=labels, summary=reason, started_at=since, may_be_newer=True)
    return with_its_code(alert, reason)
