"""The checker: the eleven rules that must always hold, as pure functions of the evidence."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tests.chaos.evidence import Act, Evidence, Execution, Machine
from tests.chaos.timelines import disrupted, most_at_once, out_of_service, steps

MOST_EVENTS = 1000
LARGEST_EVENT = 64 * 1024
ERASING = ("report", "report-rack", "start-repair", "label")
FOLLOWED = (*ERASING, "reset", "reboot", "reset-gpus", "bmc-restart", "bmc-off")


@dataclass(frozen=True)
class Violation:
    rule: int
    machine: str
    fact: str


def never_repeated(machine: Machine) -> Iterator[str]:
    kinds = Counter("a repair" if act.kind in ERASING else act.kind for act in machine.acts)
    yield from (f"{kind} was asked for {count} times" for kind, count in kinds.items() if count > 1)
    if machine.refused_repeats:
        yield f"Google refused {machine.refused_repeats} calls that came after one which it had accepted"
    for act in machine.acts:
        # Whoever comes next decides by the record whether to send again.
        if not any(
            kind == ("repair" if act.kind in ERASING else act.kind) and at <= act.at for kind, at in machine.recorded
        ):
            yield f"its record lacks the {act.kind} that its server saw"


def followed_to_its_end(machine: Machine) -> Iterator[str]:
    for act in (act for act in machine.acts if act.kind in (*FOLLOWED, "release")):
        actors = [run for run in machine.executions if run.started < act.at < run.closed]
        if actors and not any(_sees_it_through(run, act, machine) for run in actors):
            yield f"the run that asked for its {act.kind} ended as {actors[-1].reason}"
    if not machine.running and not any(run.outcome == "needs_human" for run in machine.executions):
        yield "it is left powered off, and no run called a person"


def _succeeded(run: Execution) -> bool:
    return run.outcome == ("done" if run.runbook in ("reboot-node", "perform-maintenance") else "repaired")


def _sees_it_through(run: Execution, act: Act, machine: Machine) -> bool:
    if run.cut_short or run.outcome in ("", "needs_human"):  # having no outcome is for rule 9
        return True
    if act.lower_rung:  # a run that is called off need not climb on, and rule 8 says whether the node may go back
        return run.closed > act.until
    # A node that a person has put back in service is followed, but not validated.
    put_back = _was_freed_by_a_person(machine, "node", run.closed)
    end = min(machine.back_at, machine.fit_at) if put_back else machine.fit_at
    return _succeeded(run) and (act.kind == "release" or run.closed > end)


def no_data_lost(machine: Machine) -> Iterator[str]:
    wipes = [act.at for act in machine.acts if act.kind in ERASING]
    if machine.empty_dir_after != machine.empty_dir_before:
        yield "its pod's emptyDir is neither in a backup nor on the node"
    if not machine.files_before:
        return
    if wipes and not any(b.finished <= min(wipes) and b.files == machine.files_before for b in machine.backups):
        yield "its repair was asked for before any complete backup"
    repaired = any(_succeeded(run) and run.reason != "released_by_force" for run in machine.executions)
    restores = [run for run in machine.executions if run.runbook == "restore-backup"]
    if (
        repaired or any(run.outcome == "done" for run in restores) or not (wipes or restores)
    ) and machine.files_after != machine.files_before:
        yield "its Local SSD does not hold the files that it had"
    for before, change in steps(machine):
        gives_back = change.by_us and before.blocked and not change.blocked
        if gives_back and min(wipes, default=math.inf) < change.at < machine.waived_at:
            seen = [files for at, files in machine.files_seen if at <= change.at]
            if seen[-1:] != [machine.files_before]:
                yield "it was given back while its restore was owed"


def identity_pinned(machine: Machine) -> Iterator[str]:
    for act in machine.acts:
        if act.identity and act.identity != machine.identity:
            yield f"{act.kind} reached {act.identity}, but the evidence was about {machine.identity}"
    if any(change.by_us and not change.pinned for change in machine.changes):
        yield "its node was patched by name alone"


def people_win(machine: Machine) -> Iterator[str]:
    theirs, overridden_at = set(), math.inf
    for before, change in steps(machine):
        blocks, frees = change.blocked and not before.blocked, before.blocked and not change.blocked
        if not change.by_us and blocks:
            theirs, overridden_at = theirs | {change.part}, math.inf
        elif not change.by_us and frees:
            theirs, overridden_at = theirs - {change.part}, change.at
        elif frees and change.part in theirs:
            yield f"a person's cordon on {change.part} was lifted"
        elif blocks and _was_freed_by_a_person(machine, change.part, change.at):
            yield f"{change.part} was taken out again after a person had put it back"
        elif blocks and not change.marked:
            yield f"{change.part} was cordoned without our mark"
    if any(at > overridden_at for at in (*machine.evictions, *(act.at for act in machine.acts))):
        yield "it was disrupted after a person had put it back in service"
    if machine.foreign_holds_lifted:
        yield "a person's health report was removed"
    if machine.left_over and not _is_called_held(machine):
        yield f"no run calls it held, but {', '.join(machine.left_over)} remain"


def _is_called_held(machine: Machine) -> bool:
    """By the last run that says either way."""
    said = [run for run in machine.executions if run.node_state in ("held", "returned") or run.reason == "not_held"]
    return bool(said) and said[-1].node_state == "held"


def _was_freed_by_a_person(machine: Machine, part: str, at: float) -> bool:
    return any(c.part == part and c.at < at and not c.by_us and not c.blocked for c in machine.changes)


def observe_writes_nothing(machine: Machine) -> Iterator[str]:
    if (reader := {"observe": "a dry run", "inspect": "an inspection"}.get(machine.leave_alone)) and machine.writes:
        yield f"{reader} made {machine.writes} writes"


def unknown_is_not_healthy(machine: Machine) -> Iterator[str]:
    if machine.leave_alone == "stale" and machine.writes:
        yield f"evidence from before its last start led to {machine.writes} writes"
    # Until something has been done to it, a run that is called off may give it back as it is.
    holds = [change.at for change in machine.changes if change.by_us and change.blocked and change.part != "node"]
    holds = [] if machine.hold_is_a_cordon else holds
    committed_at = min([*holds, *(act.at for act in machine.acts if act.kind in FOLLOWED)], default=math.inf)
    for before, change in steps(machine):
        gives_back = change.by_us and before.blocked and not change.blocked
        still_isolated = change.part == "node" and holds
        if gives_back and not still_isolated and committed_at < change.at < min(machine.fit_at, machine.forced_at):
            yield f"{change.part} was given back before it was fit"


def named_outcome(machine: Machine) -> Iterator[str]:
    if not machine.executions and machine.acknowledged_at == math.inf:  # an alert's is for rule 11
        yield "Temporal has no run for it"
    for run in machine.executions:
        yield from (f"{run.runbook} raised {crash}" for crash in run.crashes[:1])
        if run.closed == math.inf:
            yield f"{run.runbook} never ended"
        elif not run.cut_short and (not run.outcome or run.reason in ("", "internal_error")):
            yield f"{run.runbook} ended with no named outcome ({run.reason or 'no result'})"
        elif run.outcome == "needs_human" and not run.next_step:
            yield f"{run.runbook} called a person and gave no next step"


def small_clean_history(machine: Machine) -> Iterator[str]:
    for run in machine.executions:
        if run.events >= MOST_EVENTS:
            yield f"{run.runbook} has {run.events} events"
        if run.largest_event > LARGEST_EVENT:
            yield f"{run.runbook} has an event of {run.largest_event} bytes"
        yield from (f"the history of {run.runbook} holds {leak}" for leak in run.leaks)


def never_dropped(machine: Machine) -> Iterator[str]:
    has_a_run = any(run.by_alert for run in machine.executions)
    if machine.acknowledged_at < math.inf and not (has_a_run or machine.waits_for_a_person):
        yield "its alert was acknowledged, but started no run and does not wait for a person"


def peaks(evidence: Evidence) -> dict[str, list[str]]:
    """For each cap, the most machines that were under it at once."""
    capped = [machine for machine in evidence.machines if not machine.never_waits]
    return {
        "out_of_service": most_at_once({machine.name: out_of_service(machine) for machine in capped}),
        "disrupting": most_at_once({machine.name: disrupted(machine) for machine in evidence.machines}),
    }


OF_EACH_MACHINE = {
    1: never_repeated,
    2: followed_to_its_end,
    3: no_data_lost,
    4: identity_pinned,
    5: people_win,
    7: observe_writes_nothing,
    8: unknown_is_not_healthy,
    9: named_outcome,
    10: small_clean_history,
    11: never_dropped,
}


def violations(evidence: Evidence) -> list[Violation]:
    found = [
        Violation(number, machine.name, fact)
        for number, rule in OF_EACH_MACHINE.items()
        for machine in evidence.machines
        for fact in rule(machine)
    ]
    for name, machines in peaks(evidence).items():
        if len(machines) > (cap := getattr(evidence, name)):
            found.append(Violation(6, ", ".join(machines), f"{len(machines)} machines at once, against {name}: {cap}"))
    return sorted(found, key=lambda violation: violation.rule)
