"""`fleetmend release`: the runbook `release-node` under a shorter name."""

from fleetmend.cli.run import runbook_command
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.requests import ReleaseRequest

# A person who types this means it, so it does not fall back to observing where the config sets no mode.
release = runbook_command("release", ReleaseRequest, default_mode=Mode.APPROVE)
