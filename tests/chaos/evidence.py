"""All that the checker may know, in words that are the same for every kind of machine."""

import math
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Act:
    """A call that cannot be undone, which its server carried out."""

    kind: str
    at: float
    until: float
    """When its operation finished."""
    identity: str = ""
    """What it reached, where the server records that."""
    lower_rung: bool = False
    """It could not cure this machine, so another act has to follow."""


@dataclass(frozen=True)
class Change:
    """How a write left one part of a machine: its node, one of its hosts, or its NPU."""

    at: float
    part: str
    by_us: bool
    blocked: bool
    """Cordoned, held or isolated, by anyone."""
    marked: bool
    pinned: bool = True
    """Whether the write named the object's UID."""


@dataclass(frozen=True)
class Backup:
    finished: float
    files: dict[str, bytes]


@dataclass(frozen=True)
class Execution:
    runbook: str
    started: float
    closed: float = math.inf
    cut_short: bool = False
    """Terminated or reset by the campaign, or handed to a successor in an upgrade."""
    by_alert: bool = False
    is_a_retry: bool = False
    outcome: str = ""
    reason: str = ""
    summary: str = ""
    node_state: str = ""
    next_step: str = ""
    crashes: tuple[str, ...] = ()
    """The exceptions that failed its workflow tasks."""
    events: int = 0
    largest_event: int = 0
    leaks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Machine:
    name: str
    executions: tuple[Execution, ...] = ()
    """Oldest first."""
    writes: int = 0
    acts: tuple[Act, ...] = ()
    recorded: tuple[tuple[str, float], ...] = ()
    """The kind and time of each act that its record has."""
    refused_repeats: int = 0
    evictions: tuple[float, ...] = ()
    changes: tuple[Change, ...] = ()
    """In the order that their servers made them."""
    identity: str = ""
    leave_alone: str = ""
    """Why nothing may be written to it: "observe", "inspect" or "stale"."""
    hold_is_a_cordon: bool = False
    """Its hold in NICo is only the first step of a repair, which a run that is called off may take back."""
    never_waits: bool = False
    """Its hold is one that the guard counts but does not delay."""
    back_at: float = math.inf
    """When its VM came back from the repair, fit or not."""
    fit_at: float = math.inf
    forced_at: float = math.inf
    """When a person released it unchecked."""
    running: bool = True
    left_over: tuple[str, ...] = ()
    """Our marks that are still there at the end."""
    foreign_holds_lifted: int = 0
    files_before: dict[str, bytes] = field(default_factory=dict)
    files_after: dict[str, bytes] = field(default_factory=dict)
    backups: tuple[Backup, ...] = ()
    files_seen: tuple[tuple[float, dict[str, bytes]], ...] = ()
    """Its disks, just before each write that could give it back."""
    waived_at: float = math.inf
    """When a person waived its restore."""
    empty_dir_before: dict[str, bytes] = field(default_factory=dict)
    empty_dir_after: dict[str, bytes] = field(default_factory=dict)
    """What a finished backup has of it, or the node's boot disk."""
    acknowledged_at: float = math.inf
    """When the gateway answered its alert with 200."""
    waits_for_a_person: bool = False
    """Whether `fleetmend faults` lists it so, at the end."""


@dataclass(frozen=True)
class Evidence:
    machines: tuple[Machine, ...]
    out_of_service: int
    disrupting: int
