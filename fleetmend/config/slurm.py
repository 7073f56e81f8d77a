"""How a worker reaches a Slurm controller."""

from pathlib import Path

from fleetmend.contracts.base import Input


class SlurmSettings(Input):
    conf: Path | None = None
    """Absent: SLURM_CONF, or Slurm's own default."""
    prefix: tuple[str, ...] = ()
    """Words to put before each Slurm command, such as [sudo, -n, -u, slurm]."""
    opt_out_feature: str = "fleetmend-opt-out"
    """A node that has this feature is left alone."""
