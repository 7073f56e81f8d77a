"""What Google's errors mean. It documents only the tokens, so they are looked for anywhere in a reply."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Meaning:
    token: str
    reason: str
    fix: str


ALLOWANCE = Meaning(
    "RATE_LIMIT_EXCEEDED",
    "report_allowance_spent",
    "The reservation's allowance of reports is spent, or Google has no spare host. "
    "Keep the node out of service and ask your Google account team.",
)
SECOND_REPORT = Meaning(
    "FAILED_WITH_UNEXPECTED_STATUS",
    "report_collided",
    "Another report was running for this VM. Look at its operations before reporting again.",
)
NOT_RUNNING = Meaning(
    "INSTANCE_SHOULD_BE_RUNNING", "not_running", "Run this again if the fault is there once the VM is running."
)
STOCKOUT = Meaning(
    "RESOURCE_POOL_EXHAUSTED", "no_capacity", "Ask your Google account team for capacity, then start the VM."
)
_MEANINGS = (
    ALLOWANCE,
    SECOND_REPORT,
    NOT_RUNNING,
    STOCKOUT,
    Meaning(
        "MACHINE_TYPE_NOT_SUPPORTED",
        "machine_type_not_supported",
        "Open a case with Google Cloud support, and take the type off the pool's repair.machine_types.",
    ),
    Meaning(
        "INSTANCES_WITHOUT_RESERVATION_NOT_SUPPORTED",
        "no_reservation",
        "Ask your Google account team to report the host.",
    ),
    Meaning(
        "FAULT_REASONS_EMPTY_SHOULD_BE_SPECIFIED",
        "fault_reasons_empty",
        "Google received no reason, though one is always sent. Check any proxy between the worker and Google.",
    ),
    Meaning(
        "GKE_STATUS", "gke_refused", "Read the node's events. GKE's own taint, if it left one, is not ours to remove."
    ),
    Meaning("QUOTA_EXCEEDED", "quota_exceeded", "Raise the quota that Google names, then start the VM."),
    Meaning(
        "INTERNAL_ERROR",
        "google_internal_error",
        "The host is not marked as faulty. Run this again, or open a case with Google Cloud support.",
    ),
)
UNKNOWN = Meaning("", "google_error", "Look up the code in Google's documentation, or ask its support.")

# Both the per-minute quota and the report allowance may say RATE_LIMIT_EXCEEDED.
_PER_MINUTE_SIGNS = ("per minute", "perminute", "per 100 seconds", "quota_metric", "quota metric")


def meaning_of(text: str) -> Meaning:
    return next((meaning for meaning in _MEANINGS if meaning.token in text), UNKNOWN)


def is_per_minute_quota(status: int, text: str) -> bool:
    if status not in (403, 429):
        return False
    if any(sign in text.lower() for sign in _PER_MINUTE_SIGNS):
        return True
    return ALLOWANCE.token not in text and (status == 429 or "ratelimitexceeded" in text.lower())
