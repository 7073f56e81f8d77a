"""Runs as people read them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby

import click

from fleetmend.contracts.alerts import AlertRecord, Disposition
from fleetmend.contracts.durations import moment, spoken
from fleetmend.contracts.guard import Debts, Owed, Pause
from fleetmend.contracts.guard_status import GuardStatus, Holder, Slot
from fleetmend.contracts.intake import ShadowStatus
from fleetmend.contracts.names import ROLL
from fleetmend.contracts.results import RunStatus
from fleetmend.contracts.sizes import spoken_size
from fleetmend.contracts.text import counted, one_line
from fleetmend.contracts.waiting import Backlog, WaitingFault
from fleetmend.diagnosis.report import failing

MOST_ALIKE = 5
"""More rows than this that say the same are folded into one."""
_TO_DECIDE = "`fleetmend faults start` and `fleetmend faults discard` take machines, --cause CAUSE or --all."


def progress_line(status: RunStatus) -> str:
    return f"{datetime.now(UTC):%H:%M:%S}  {click.style(f'{status.phase:<11}', fg='cyan')}  {status.summary}"


def table(runs: Sequence[RunStatus]) -> str:
    # The latest of a run's executions goes by the run's id.
    latest = {run.run_id: run for run in reversed(runs)}
    names = [run.run_id if latest[run.run_id] is run else run.name for run in runs]
    rows = [
        (name, r.outcome or r.phase, "" if r.runbook == ROLL else r.node_state, _ago(r.started_at), _step(r))
        for name, r in zip(names, runs, strict=True)
    ]
    return columns([("RUN", "STATE", "NODE", "STARTED", "REASON OR STEP"), *rows])


def _step(run: RunStatus) -> str:
    return run.reason or (f"FAILING {error}" if (error := failing(run)) else run.summary)


def _ago(time: datetime | None) -> str:
    return f"{spoken(datetime.now(UTC) - time)} ago" if time else ""


def columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def describe_pause(pause: Pause) -> str:
    scope = f"Pool {pause.pool} is paused" if pause.pool else "Paused"
    return f"{click.style(scope, fg='yellow', bold=True)} since {moment(pause.at)} by {pause.by}: {pause.reason}"


def budget(guard: GuardStatus, stranded: Sequence[Holder]) -> str:
    out = [holder for holder in guard.holders if holder.state != "waiting"]
    waiting, disrupting = len(guard.holders) - len(out), sum(holder.disrupting for holder in out)
    confirmed = Counter(holder.pool for holder in guard.using(Slot.CONFIRMED))
    lines = [
        *(f"{describe_pause(pause)}. `fleetmend resume` lifts it." for pause in guard.pauses),
        f"Out of service: {len(guard.using(Slot.OUT_OF_SERVICE))} of {guard.caps.out_of_service}. "
        + "".join(f"Confirmed faults in {pool}: {n} of {guard.confirmed_caps[pool]}. " for pool, n in confirmed.items())
        + f"Being disrupted: {disrupting} of {guard.caps.disrupting}. Waiting for a place: {waiting}.",
    ]
    if guard.unlisted:
        lines[-1] = f"{guard.unlisted} machines are held or waiting. Only a running worker can list so many."
    owed = guard.overdue(stranded)
    debts, idle = Debts(owed), set(stranded)
    rows = [("NODE", "POOL", "SLOT", "SINCE", "HOLDER")]
    for holder in out:
        name = holder.node or holder.machine
        lacks = debts.to([holder.as_machine])
        release = f"`fleetmend release {name}`, but first see `fleetmend status {holder.run_id}`"
        then = "a restore is owed" if lacks else release
        holds = f"no open run ({holder.reason or 'ended'}): {then}" if holder in idle else holder.run_id
        slot = "disrupting" if holder.disrupting else holder.slot.replace("_", " ")
        rows.append((name, holder.pool, slot, _ago(holder.out_since or holder.since), holds))
    return "\n".join([*lines, *([columns(rows)] if out else []), *map(_describe_owed, owed)])


def _describe_owed(owed: Owed) -> str:
    name = owed.machine.node or owed.machine.name
    heading = click.style("Restore owed", fg="red", bold=True)
    return (
        f"\n{heading} to {name}: {spoken_size(owed.bytes)} in {owed.location}\n"
        f"  `fleetmend run restore-backup {owed.vm}` restores it.\n"
        f"  `fleetmend release {owed.machine.node or owed.machine.key} --no-restore --reason WHY` does without."
    )


def shadow(status: ShadowStatus) -> str:
    return (
        f"Had observe mode acted on alerts since {moment(status.since)}:\n"
        f"Repairs begun: {status.admitted}. Queued: {status.queued}. Waiting now: {status.waiting}. "
        f"Out of service: {status.out_of_service} now, {status.most_out_of_service} at most.\n"
        f"Trips of the breaker: {status.breaker_trips}{' (tripped now)' if status.tripped else ''}. "
        "`fleetmend status --alerts` counts what a storm stopped."
    )


def backlogs(by_pool: Mapping[str, Backlog]) -> str:
    lines = [
        f"{click.style('Stopped', fg='red', bold=True)} in pool {pool}, with no run: {counted(each.stopped, 'fault')} "
        f"({', '.join(f'{count:,} {cause}' for cause, count in each.causes.items())})."
        for pool, each in by_pool.items()
        if each.stopped
    ]
    to_decide = f" {_TO_DECIDE}" if lines else ""
    lines += [
        f"{click.style('Held up', fg='red', bold=True)} in pool {pool}: "
        f"{counted(each.faults - each.stopped, 'fault')}, for want of an inventory {one_line(each.held_up_by)}"
        for pool, each in by_pool.items()
        if each.held_up_by
    ]
    return "\n".join([*lines, f"`fleetmend faults` lists them.{to_decide}"]) if lines else ""


def waiting_faults(faults: Sequence[WaitingFault]) -> str:
    if not faults:
        return "No fault is waiting."
    # The rare cause first: in a storm of one bad rule, that is the real fault.
    causes = Counter(fault.cause for fault in faults)
    rows = [
        (
            one_line((fault.target or next(iter(fault.tried.values()), "")).rpartition("/")[2]),
            *(fault.pool or "", fault.cause, _ago(fault.seen_at)),
            f"a person ({'the guard' if fault.fate is Disposition.WAITING else fault.fate})"
            if fault.needs_a_person
            else fault.why,
        )
        for fault in sorted(faults, key=lambda fault: (causes[fault.cause], fault.cause, fault.target or ""))
    ]
    table = columns([("MACHINE", "POOL", "CAUSE", "SEEN", "WAITS FOR"), *rows])
    totals = ", ".join(f"{count:,} {cause}" for cause, count in causes.most_common())
    return f"{table}\n\nIn all: {totals}." + (f"\n{_TO_DECIDE}" if any(f.needs_a_person for f in faults) else "")


def alerts(records: Sequence[AlertRecord], counts: Mapping[Disposition, int]) -> str:
    rows = [("WHEN", "ALERT", "COUNT", "DISPOSITION", "LABELS TRIED", "RUN OR REASON")]
    for _, group in groupby(records, lambda record: (record.at, record.name, record.fate, record.why, record.run_id)):
        alike = list(group)
        folded = len(alike) > MOST_ALIKE
        for record in alike[:1] if folded else alike:
            tried = " ".join(f"{label}={value or '(missing)'}" for label, value in record.tried.items())
            tried += f" and {len(alike) - 1} more" if folded else ""
            count = sum(other.count for other in alike) if folded else record.count
            told = " ".join(filter(None, [record.run_id, record.why]))
            rows.append((_ago(record.at), record.name, str(count), record.fate, tried, told))
    totals = ", ".join(f"{count} {disposition}" for disposition, count in counts.items())
    return f"{columns(rows)}\n\nIn all: {totals or 'none settled'}. The rows are only the latest of each kind."
