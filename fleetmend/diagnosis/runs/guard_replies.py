"""What a reply from the guard that grants nothing means for a run, and for whoever reads its result."""

from datetime import timedelta

from fleetmend.contracts.durations import spoken
from fleetmend.contracts.guard import Admission, Reply
from fleetmend.contracts.results import BY_A_LATER_FAULT, Outcome, Result
from fleetmend.diagnosis.actions import Objection


def turned_away(
    reply: Reply, names: str, patience: timedelta, previous: Result | None, to_settle: str | None
) -> tuple[Outcome, Objection]:
    """`previous` is the result of the machine's last repair, and `to_settle` how to restore what it is owed."""
    if reply.ruling is Admission.WAIT:
        summary = f"Gave up after waiting {spoken(patience)} to act on {names}. {reply.summary}"
        return Outcome.REFUSED, Objection(reply.reason, summary, f"{reply.next_step} Then run this again.")
    summary, next_step = reply.summary + (f" That run said: {previous.summary}" if previous else ""), reply.next_step
    if previous is not None and previous.outcome is Outcome.NEEDS_HUMAN and previous.reason not in BY_A_LATER_FAULT:
        next_step = f"`fleetmend retry {previous.run_id}` takes that run up where it stopped. {next_step}"
    if to_settle and reply.reason != "already_running":
        summary, next_step = f"{summary} A restore is still owed to it.", to_settle
    outcome = Outcome.NOTHING_TO_DO if reply.ruling is Admission.NEEDLESS else Outcome.REFUSED
    return outcome, Objection(reply.reason, summary, next_step)


def objection_in(preview: Reply, *, of_repeats: bool, confirms: bool = False) -> str | None:
    if preview.ruling is not Admission.GRANTED:
        would = "make it wait" if preview.ruling is Admission.WAIT else "end the run"
        would += ", unless a probe confirms the fault" * (confirms and preview.reason == "budget_full")
        return f"The guard would now {would}: {preview.summary}"
    if preview.repeat_offence and of_repeats:
        return f"The guard would leave the decision to a person: {preview.repeat_offence}"
    return None
