"""How a worker reaches a Slurm controller."""

from pathlib import Path

from pydantic import field_validator

from fleetmend.config.patterns import Patterns
from fleetmend.contracts.base import Input


class SlurmSettings(Input):
    conf: Path | None = None
    """Absent: SLURM_CONF, or Slurm's own default."""
    prefix: tuple[str, ...] = ()
    """Words to put before each Slurm command, such as [sudo, -n, -u, slurm]."""
    opt_out_feature: str = "fleetmend-opt-out"
    """A node that has this feature is left alone."""
    health_check_reasons: Patterns = ()
    """Shell patterns, like "NHC: *". A drain with such a reason is an alert, and a repair lifts it."""

    @field_validator("health_check_reasons")
    @classmethod
    def _selective(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        if any(not pattern.strip("*? ") for pattern in patterns):
            raise ValueError(
                "that would take people's drains too; write how the check's reasons begin, like \"NHC: *\""
            )
        return patterns
