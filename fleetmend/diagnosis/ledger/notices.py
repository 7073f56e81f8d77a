"""What the guard has to tell people: each trip of the breaker, each time that the budget fills, and nodes left held."""

from datetime import datetime, timedelta

from fleetmend.contracts.alerts import digest
from fleetmend.contracts.durations import spoken
from fleetmend.contracts.guard import Limits
from fleetmend.contracts.notices import Notice, NoticeKind
from fleetmend.diagnosis.ledger.holds import State
from fleetmend.diagnosis.ledger.ledger import Ledger
from fleetmend.diagnosis.ledger.usage import FLEET

_MOST_NAMED = 20


def notices_due(ledger: Ledger, limits: Limits, remind_after: timedelta, now: datetime) -> list[Notice]:
    """Notes in the ledger what it returns, so that it is returned once."""
    standing = [notice for notice in (_breaker(ledger), _budget(ledger, limits, now)) if notice is not None]
    due = [notice for notice in standing if notice.event not in ledger.told]
    ledger.told = [notice.event for notice in standing]
    if reminder := _reminder(ledger, remind_after, now):
        ledger.reminded_at = now
        due.append(reminder)
    return due


def _breaker(ledger: Ledger) -> Notice | None:
    if (pause := ledger.breaker) is None:
        return None
    return Notice(
        event=NoticeKind.BREAKER_TRIPPED,
        incident=digest(str(pause.at)),
        target="the fleet",
        summary=f"No new repair begins, because {pause.reason}. Those under way are seen through.",
        next_step="Look for a shared cause or a bad rule with `fleetmend status --alerts`. Silence the alerts and "
        "cancel the runs that are wrong, then `fleetmend resume`. `fleetmend faults` lists the faults that it stopped.",
    )


def _budget(ledger: Ledger, limits: Limits, now: datetime) -> Notice | None:
    """Only for a hold: a turn comes free by itself within minutes."""
    holds = ledger.holds.values()
    first = next((hold for hold in holds if hold.state is State.WAITING and hold.reason == "budget_full"), None)
    if first is None:
        return None
    usage, machine = ledger.census(limits).slots.usage, first.ask.machines[0]
    return Notice(
        event=NoticeKind.BUDGET_FULL,
        incident=first.ask.hold_id,
        run_id=first.ask.run_id,
        target=machine.key,
        summary=f"{machine.name} is faulty and still in service. "
        + usage.describe(usage.full_scope(first.ask.machines) or FLEET),
        next_step="Wait for a repair to end, release a held node (`fleetmend status` lists them), or raise the budget.",
    )


def _reminder(ledger: Ledger, after: timedelta, now: datetime) -> Notice | None:
    if ledger.reminded_at is not None and now - ledger.reminded_at < after:
        return None
    cutoff = now - after
    held = [h for hold in ledger.holds.values() if hold.since <= cutoff and not hold.has_run for h in hold.holders()]
    if not held:
        return None
    names = [holder.node or holder.machine.rpartition("/")[2] for holder in held]
    lines = [f"{name} for {spoken(now - h.since)} ({h.reason})" for name, h in zip(names, held, strict=True)]
    more = f" and {len(held) - _MOST_NAMED} more" if len(held) > _MOST_NAMED else ""
    alone = len(held) == 1
    return Notice(
        event=NoticeKind.NODES_HELD,
        incident=digest(str(now)),
        run_id=held[0].run_id if alone else None,
        target=held[0].machine if alone else "the fleet",
        summary=f"Still out of service, with no run: {', '.join(lines[:_MOST_NAMED])}{more}.",
        next_step=f"`fleetmend release {names[0] if alone else 'NODE'}` validates a node and gives it back.",
    )
