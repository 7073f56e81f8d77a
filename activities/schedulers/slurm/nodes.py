"""Reads `scontrol show node`. Its text is alike in every release, while JSON is missing from 22.05 and varies after."""

import re
from collections import Counter
from dataclasses import dataclass

from fleetmend.activities.schedulers.slurm.client import unreadable
from fleetmend.activities.schedulers.slurm.notes import Note, read_note, split_comment
from fleetmend.activities.schedulers.slurm.reasons import (
    RETURNED,
    SEEN,
    TOOLKIT_REPORTS,
    follows_a_job,
    gist,
    is_automatic,
    is_slurms_drain,
    overwrites,
)
from fleetmend.activities.schedulers.slurm.steering import Waiter, split_waiter
from fleetmend.config.patterns import fits_any
from fleetmend.contracts.nodes import Mark, Node, NodePhase

BASE_STATES = {"IDLE", "MIXED", "ALLOCATED", "DOWN", "ERROR", "FUTURE", "UNKNOWN"}
BUSY = {"MIXED", "ALLOCATED", "COMPLETING"}
NOT_READY = {"NOT_RESPONDING", "INVALID_REG", "FUTURE", "POWERED_DOWN", "POWERING_DOWN", "POWERING_UP", "REBOOT_ISSUED"}

# From the first of these on, a record is free text that may look like any field.
FREE_TEXT = re.compile(r"^   (?:Reason|Comment|Extra)=", re.MULTILINE)
REASON = re.compile(r"   Reason=(.*?)(?: \[[^\[\]\n]*@([^\[\]\n@]*)\])?$((?:\n {4,}.*)*)", re.MULTILINE)
# The further lines of these two are not indented, so they may even look like a record's first.
UNINDENTED = re.compile(r"^   (?:Comment|Extra)=", re.MULTILINE)
COMMENT = re.compile(r"   Comment=(.*?)(?=\n   \w+=|\Z)", re.DOTALL)
# Some values may have spaces. Each of those ends its line.
FIELD = re.compile(r"(?<!\S)(?:(OS|MCS_label|AvailableFeatures|ActiveFeatures)=(\S*).*|(\w+)=(\S*))")


def is_one_node(name: str) -> bool:
    """Slurm would take `ALL`, `gpu-[1-8]` or `a,b` for many nodes."""
    return bool(re.fullmatch(r"\w[\w.-]*", name, re.ASCII)) and name.upper() != "ALL"


@dataclass(frozen=True)
class SlurmNode:
    name: str
    host: str
    state: frozenset[str]
    reason: str
    comment: str
    """Without our note."""
    note_in_comment: Note | None
    boot_time: str
    gres: str
    features: frozenset[str]
    partitions: frozenset[str]
    suspend_time: str
    """Only the newest releases show it."""
    weight: int
    waiter: Waiter | None
    reason_time: str = ""
    health_checks: tuple[str, ...] = ()
    """The patterns of the reasons that are a program's, like Slurm's own, and no person's."""

    def is_a_checks(self, reason: str) -> bool:
        return fits_any(gist(reason).removesuffix(SEEN), self.health_checks) and not reason.startswith("fleetmend:")

    def is_a_programs_drain(self, reason: str) -> bool:
        return is_slurms_drain(reason) or self.is_a_checks(reason)

    def was_overwritten(self) -> bool:
        return overwrites(self.reason) or self.is_a_checks(self.reason)

    @property
    def failed_check(self) -> str | None:
        """The reason, if it is news."""
        is_news = self.drained and self.is_a_checks(self.reason) and not gist(self.reason).endswith(SEEN)
        return gist(self.reason) if is_news else None

    @property
    def vm(self) -> str:
        is_address = re.fullmatch(r"[\d.]+|.*:.*", self.host)
        return (self.name if is_address else self.host).partition(".")[0]

    @property
    def busy(self) -> bool:
        return bool(self.state & BUSY)

    @property
    def drained(self) -> bool:
        return bool(self.state & {"DRAIN", "FAIL"})

    @property
    def cordoned(self) -> bool:
        return self.drained or self.foreign_cordon is not None

    @property
    def ends_with_its_jobs(self) -> bool:
        """As in a partition with PowerDownOnIdle. Nothing calls that off, and only a job puts it off."""
        return "POWER_DOWN" in self.state

    @property
    def is_behind(self) -> bool:
        """Whether we hold it, and its backup or its report is still to come."""
        return bool(self.cordoned and self.note and self.note.mark.phase is NodePhase.DRAINING and not self.note.ready)

    @property
    def note_in_reason(self) -> Note | None:
        return read_note(gist(self.reason))

    @property
    def note(self) -> Note | None:
        return self.note_in_reason or self.note_in_comment

    @property
    def under_our_drain(self) -> bool:
        if "DRAIN" not in self.state or self.note is None:
            return False
        if self.note.mark.phase is NodePhase.VALIDATING and (
            follows_a_job(self.reason) or self.is_a_checks(self.reason)
        ):
            return False  # a check has failed since the repair, or a job has run, so someone has resumed the node
        return self.note_in_reason is not None or (self.note.theirs is None and self.was_overwritten())

    @property
    def mark(self) -> Mark | None:
        """Also on a node that someone has resumed, until what we left there is cleared up."""
        return self.note.mark if self.note and (self.under_our_drain or not self.cordoned) else None

    @property
    def meant_reason(self) -> str:
        """A person's, even if Slurm or the Toolkit has overwritten it since we saw it."""
        theirs = self.note.theirs if self.note and self.drained and self.was_overwritten() else None
        return self.reason if theirs is None else theirs

    @property
    def is_automatic(self) -> bool:
        return is_automatic(self.reason) or self.is_a_checks(self.reason)

    @property
    def has_foreign_reason(self) -> bool:
        return bool(self.reason) and self.note_in_reason is None and not self.is_automatic

    @property
    def foreign_cordon(self) -> str | None:
        reason = self.meant_reason
        if self.under_our_drain or ("DRAIN" in self.state and self.is_a_programs_drain(reason)):
            return None
        quoted = f'the reason "{reason[:200]}"' if reason else "no reason"
        # Under a reason like `Instance terminated` too: what writes those drains nothing, so someone else did.
        if self.drained:
            return f"a drain with {quoted}"
        # Down by Slurm's own doing is no cordon: the node can come back by itself.
        if "DOWN" in self.state and self.has_foreign_reason:
            return f"a down state with {quoted}"
        return None

    def as_node(self, opt_out_feature: str) -> Node:
        return Node(
            name=self.name,
            uid=self.name,
            vm=self.vm,
            ready=self._ready(),
            boot_id=self.boot_id,
            accelerators=self._accelerators(),
            cordoned=self.cordoned,
            mark=self.mark,
            foreign_cordon=self.foreign_cordon,
            reported_by_toolkit="DRAIN" in self.state and self.reason in TOOLKIT_REPORTS,
            powers_down_when_idle=self.ends_with_its_jobs and not self._has_a_job(),
            suspends_jobs=self.ends_with_its_jobs or bool(self.note and self.note.suspended),
            powered_down=bool(self.state & {"POWERING_DOWN", "POWERED_DOWN"}),
            opted_out=f"the feature {opt_out_feature}" if opt_out_feature in self.features else None,
        )

    def _has_a_job(self) -> bool:
        return bool(self.state & {"MIXED", "ALLOCATED"} or (self.note and self.note.suspended))

    def _ready(self) -> bool | None:
        if self.state & NOT_READY:
            return False
        return None if "UNKNOWN" in self.state else True

    @property
    def boot_id(self) -> str | None:
        # To the minute: slurmctld works it out from the uptime at each registration, so the seconds wander.
        match = re.match(r"\d{4}-\d\d-\d\dT\d\d:\d\d", self.boot_time)
        return match[0] if match else None

    def _accelerators(self) -> int | None:
        # Like gpu:h100:8(S:0,1),nic:4
        entries = [entry.split(":") for entry in re.sub(r"\([^()]*\)", "", self.gres).split(",")]
        counts = [int(entry[-1]) if _is_a_number(entry[-1]) else 1 for entry in entries if entry[0] == "gpu"]
        return sum(counts) if counts else None


def parse_hostnames(output: str) -> frozenset[str]:
    """Of `scontrol show hostnames`, for a list that is not empty."""
    names = frozenset(line.strip() for line in output.splitlines()) - {""}
    if not names or any(len(name.split()) > 1 for name in names):
        raise unreadable(f"for a list of nodes, scontrol printed {output!r}")
    return names


def parse_nodes(output: str, health_checks: tuple[str, ...] = (), *, only_one: bool = False) -> list[SlurmNode]:
    """With `only_one`, not even a blank line ends a comment."""
    if output.endswith("\r\n"):  # a prefix such as `ssh -tt` gives it a terminal
        output = output.replace("\r\n", "\n")
    records = _records(output, only_one)
    if not records and "No nodes in the system" not in output:
        raise unreadable(f"scontrol printed {output!r}")
    if records and not output.endswith("\n"):
        raise unreadable(f"scontrol stopped short after {output[-100:]!r}")
    nodes = [_parse(record, health_checks) for record in records]
    for name, count in Counter(node.name for node in nodes).items():
        if count > 1:
            raise unreadable(f"node {name} is listed twice; look for its name in the other nodes' comments")
    return nodes


def _records(output: str, only_one: bool) -> list[str]:
    records: list[list[str]] = []
    in_text = False
    for part in re.split(r"^(?=NodeName=)", output, flags=re.MULTILINE)[1:]:
        if not in_text:
            records.append([])
        records[-1].append(part)
        in_text = (in_text or bool(UNINDENTED.search(part))) and (only_one or not part.endswith("\n\n"))
    return ["".join(parts).rstrip("\n") for parts in records]


def _is_a_number(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,10}", text))


def _fields(text: str) -> dict[str, str]:
    pairs = [(spaced or key, first_word or value) for spaced, first_word, key, value in FIELD.findall(text)]
    fields, name = dict(pairs), pairs[0][1]
    states = [value for key, value in pairs if key == "State"]
    if not name or name != fields["NodeName"]:
        raise unreadable(f"scontrol printed {text!r}")
    if len(states) != 1 or not re.fullmatch(r"[A-Z_+?]+", states[0]) or BASE_STATES.isdisjoint(states[0].split("+")):
        raise unreadable(f"node {name} has the state {' and '.join(states) or None!r}")
    if not _is_a_number(fields.setdefault("Weight", "1")):
        raise unreadable(f"node {name} has the weight {fields['Weight']!r}")
    return fields


def _parse(record: str, health_checks: tuple[str, ...]) -> SlurmNode:
    free_text = FREE_TEXT.search(record)
    end = free_text.start() if free_text else len(record)
    fields = _fields(record[:end])
    name = fields["NodeName"]
    lines = REASON.match(record, end)
    reason = " ".join((lines[1] + lines[3]).split()) if lines else ""
    unindented = UNINDENTED.search(record, end)
    found = unindented and COMMENT.match(record, unindented.start())
    comment, note = split_comment(found[1] if found else "")
    comment, waiter = split_waiter(comment)
    features = f"{fields.get('AvailableFeatures', '')},{fields.get('ActiveFeatures', '')}"
    return SlurmNode(
        name=name,
        host=fields.get("NodeHostName") or name,
        state=frozenset(fields["State"].split("+")),
        reason=reason.removeprefix(f"{RETURNED} : ") if reason != RETURNED else "",
        comment=comment,
        note_in_comment=note,
        boot_time=fields.get("BootTime", ""),
        gres=fields.get("Gres", ""),
        features=frozenset(features.split(",")) - {""},
        partitions=frozenset(fields.get("Partitions", "").split(",")) - {""},
        suspend_time=fields.get("SuspendTime", ""),
        weight=int(fields["Weight"]),
        waiter=waiter,
        reason_time=(lines and lines[2]) or "",
        health_checks=health_checks,
    )
