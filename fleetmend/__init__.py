"""Durable Temporal runbooks that repair accelerator fleets."""

from fleetmend.client.asynchronous import Client
from fleetmend.client.blocking import BlockingClient
from fleetmend.contracts.errors import (
    ConfigError,
    FleetmendError,
    NotAccepted,
    RunNotFound,
    TemporalUnavailable,
)
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.requests import Behavior, FaultReason, FaultReport, Request
from fleetmend.contracts.results import Answer, Gate, NodeState, Outcome, Phase, Result, RunStatus

__all__ = [
    "Answer",
    "Behavior",
    "BlockingClient",
    "Client",
    "ConfigError",
    "FaultReason",
    "FaultReport",
    "FleetmendError",
    "Gate",
    "Mode",
    "NodeState",
    "NotAccepted",
    "Outcome",
    "Phase",
    "Request",
    "Result",
    "RunNotFound",
    "RunStatus",
    "TemporalUnavailable",
]
