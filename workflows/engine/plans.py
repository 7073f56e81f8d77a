"""What `assess` hands to `carry_out`, and what an observe run shows."""

from dataclasses import dataclass

from fleetmend.workflows.engine.ends import Refused


@dataclass(frozen=True, kw_only=True)
class Plan:
    summary: str
    steps: tuple[str, ...]
    blockers: tuple[Refused, ...] = ()
    """Settings that are missing. An observe run lists them all; any other is refused with them."""
