"""How a look at an NVLink domain, or at all of a site's, is summed up."""

from collections.abc import Sequence

from fleetmend.contracts.nvlink import Condition, DomainLook, SiteSurvey, Troubled
from fleetmend.contracts.text import counted
from fleetmend.diagnosis.nico.partitions_findings import findings_of, sum_up
from fleetmend.diagnosis.nico.partitions_watch import is_clear, worst


def diagnose_domain(look: DomainLook, more: str) -> tuple[str, str]:
    """The reason and the summary."""
    watch, reading = look.watch, look.reading
    belief = worst(watch)
    if belief is Condition.UNKNOWN:
        reason, more = "readings_disagree", f"No {watch.needed} readings in a row agreed. {more}"
    elif belief is not None:
        reason = f"partition_{belief}"
    elif not is_clear(reading):
        reason = reading.blind.reason if reading.blind else "health_unknown"
    else:
        reason = "gpus_ailing" if findings_of([reading]) else "healthy"
    gpus = [finding.evidence for finding in findings_of([reading]) if finding.kind == "nvlink_gpus_ailing"]
    return reason, " ".join([sum_up(reading), *gpus, more]).strip()


def describe_watches(to_act: Sequence[Troubled]) -> tuple[str, ...]:
    steps = [
        f"Watch domain {troubled.domain.id}"
        + (f"; once confirmed, hold {counted(len(troubled.to_hold), 'free host')}" if troubled.to_hold else "")
        + (f"; on recovery, lift {counted(len(troubled.held), 'earlier hold')}." if troubled.held else ".")
        for troubled in to_act
    ]
    return tuple(steps)


def diagnose_site(survey: SiteSurvey, runs: int, started: int, *, served_alone: bool) -> tuple[str, str, str]:
    """The reason, the summary and the next step."""
    summary, next_step = sum_up_site(survey), next((finding.fix for finding in survey.findings), "")
    if runs:
        left = survey.total_troubled - runs
        summary += f" Domains with a run of their own: {runs}, of which {started} new."
        summary += f" Left for the next sweep: {left}." if left else ""
        next_step += (
            " No other worker can serve the new runs, so they were stopped. Their holds stay: "
            "run this again after the repair, and it lifts them."
            if started and served_alone
            else " Those runs need a worker: keep `fleetmend worker` running. `fleetmend status` lists them."
        )
    return "findings" if survey.findings else "healthy", summary, next_step.strip()


def sum_up_site(survey: SiteSurvey) -> str:
    if not survey.domains:
        return "No host of this site is in an NVLink domain."
    read = f"Read {counted(survey.total, 'partition')} in {counted(survey.domains - survey.unread, 'domain')}"
    unread = f"; the health of {counted(survey.unread, 'domain')} is unknown" if survey.unread else ""
    return f"{read}{unread}. " + (survey.findings[0].evidence if survey.findings else "Nothing is wrong.")
