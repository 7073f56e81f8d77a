"""Machines of one failure domain that alert together, and which of them to act on."""

from datetime import datetime

from pydantic import BaseModel, Field

from fleetmend.contracts.alerts import Disposition, Fault
from fleetmend.contracts.intake import Confirmed, IncidentDecision
from fleetmend.contracts.sub_blocks import SubBlockReport
from fleetmend.contracts.xids import RECOVERY_CHANGED

_MOST_NAMED = 20


class IncidentMember(BaseModel):
    found: Confirmed
    faults: list[Fault]
    has_had_a_run: bool = False

    @property
    def name(self) -> str:
        return self.found.machine.rpartition("/")[2]

    @property
    def is_suspect(self) -> bool:
        return not all(fault.knock_on for fault in self.faults)

    @property
    def has_a_cause_of_its_own(self) -> bool:
        """An Xid 154 names only the recovery that some other error needs, and that may be a peer's."""
        return not all(
            fault.knock_on or (fault.xid == RECOVERY_CHANGED and "recovery" in fault.inputs) for fault in self.faults
        )

    def __str__(self) -> str:
        return f"{self.name} ({', '.join(dict.fromkeys(fault.cause for fault in self.faults))})"


class Incident(BaseModel):
    id: str
    closes_at: datetime
    """Counted from the first alert; later ones never move it."""
    members: dict[str, IncidentMember] = Field(default_factory=dict)

    def rule(self, many: int) -> dict[str, IncidentDecision]:
        members = list(self.members.values())
        go_on = IncidentDecision(incident=self.id, fate=Disposition.STARTED)
        if len(members) < many:
            return dict.fromkeys(self.members, go_on)
        suspects = [m for m in members if m.has_a_cause_of_its_own] or [m for m in members if m.is_suspect]
        together = f"{len(members)} machines of one failure domain alerted together"
        if len(suspects) == 1:
            summary = f"{together}, and the origin is {suspects[0]}. The others show only its knock-on errors."
            bystander = IncidentDecision(incident=self.id, fate=Disposition.BYSTANDER, summary=summary)
            origin = go_on.model_copy(update={"summary": summary})
            return dict.fromkeys(self.members, bystander) | {suspects[0].found.machine: origin}
        more = f" and {len(members) - _MOST_NAMED} more" if len(members) > _MOST_NAMED else ""
        named = ", ".join(map(str, members[:_MOST_NAMED])) + more
        shared = IncidentDecision(
            incident=self.id,
            fate=Disposition.SHARED_FAULT,
            summary=f"{together}, with no single origin, so none was drained or reported: {named}.",
            next_step="Look at what they share, such as a switch, power or cooling. Repair any that is at fault with "
            f"`fleetmend run`.{_offer_of_a_report(members)}",
        )
        return dict.fromkeys(self.members, shared)


def _offer_of_a_report(members: list[IncidentMember]) -> str:
    # A failure domain may be a label's, and span several.
    sub_blocks = {(member.found.host or "").rpartition("/")[0] for member in members}
    if len(sub_blocks) > 1 or not all(member.found.in_sub_block for member in members):
        return ""
    command = f"fleetmend run {SubBlockReport.runbook} {members[0].found.machine} --component hosts"
    return (
        f" If the whole sub-block is, `{command}` has Google repair it (`--component nvlink_switch` for its switch). "
        "That stops every VM in it, and always asks first."
    )
