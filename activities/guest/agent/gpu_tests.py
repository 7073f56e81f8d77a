"""Running DCGM's diagnostic and NCCL's all-reduce, and cutting their output down to what the worker judges."""

from __future__ import annotations

import json
import re
from typing import Any

from fleetmend.activities.guest.agent.failure import printable
from fleetmend.activities.guest.agent.host import HostShell

# One size, since the average is over all that are run.
_NCCL_BYTES = "2G"
_MOST_WARNINGS = 4
_STATUSES = {"Pass", "Warn", "Fail", "Skip", "Not Run"}
# Of severities: those that isolate or reset a GPU come first, and a wrong setting last.
_ORDER = {2: -1, 6: -1, 5: 1}


def run_test(host: HostShell, order: dict[str, Any]) -> dict[str, object]:
    if order["level"]:
        ran = host.run("dcgmi", "diag", "-r", str(order["level"]), "-j", seconds=order["seconds"])
        found = read_dcgm(ran.text)
    else:
        sizes = ("-b", _NCCL_BYTES, "-e", _NCCL_BYTES)
        ran = host.run(order["program"], *sizes, "-g", str(order["gpus"]), seconds=order["seconds"])
        found = read_nccl(ran.text)
    return {"status": ran.status, "said": "" if found else ran.last_words, **found}


def read_dcgm(output: str) -> dict[str, object]:
    """Of DCGM 3 or 4. Empty if it is neither."""
    try:
        document, _ = json.JSONDecoder(object_pairs_hook=_with_one_status).raw_decode(
            output[max(output.find("{"), 0) :]
        )
        root = document.get("DCGM Diagnostic") or document["DCGM GPU Diagnostic"]
        tests = [_test(test) for category in root.get("test_categories") or () for test in category["tests"]]
        error = root.get("runtime_error") or document.get("runtime_error")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return {}
    if not error and (odd := {status for test in tests for status in test["statuses"]} - _STATUSES):
        error = f"a test has the unknown status {min(odd)!r}"
    return {"tests": tests, "error": printable(str(error)) if error else None}


def _with_one_status(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Where lines are lost, one GPU's status would replace another's."""
    if sum(key == "status" for key, _ in pairs) > 1:
        raise ValueError
    return dict(pairs)


def _test(test: dict[str, Any]) -> dict[str, Any]:
    results = [*(test.get("results") or ()), *filter(None, [test.get("test_summary")])]
    warnings: dict[object, dict[str, Any]] = {}
    for result in results:
        said = result.get("warnings") or ()
        for warning in [said] if isinstance(said, (str, dict)) else said:
            fields = {"warning": warning} if isinstance(warning, str) else warning
            severity = fields.get("error_severity")
            # One of each kind, so that a setting that is wrong on eight GPUs hides nothing else.
            warnings[fields.get("error_id"), severity] = {
                "text": printable(str(fields.get("warning", ""))),
                "severity": severity if isinstance(severity, int) else None,
            }
    return {
        "name": printable(str(test["name"]), 60),
        "statuses": sorted({printable(str(result["status"]), 20) for result in results}),
        "warnings": sorted(warnings.values(), key=lambda each: _ORDER.get(each["severity"], 0))[:_MOST_WARNINGS],
    }


def read_nccl(output: str) -> dict[str, object]:
    """The worst of each, since the program may be a site's script that runs the test several times."""
    wrong = _numbers(output, "Out of bounds values", r"[0-9]{1,18}")
    bandwidths = _numbers(output, "Avg bus bandwidth", r"[0-9]{1,9}(?:\.[0-9]+)?(?:e[-+][0-9]{2})?")
    most = max((int(each or 0) for each in wrong), default=0)
    if wrong and bandwidths and all(wrong + bandwidths):
        return {"wrong": most, "bandwidth": min(map(float, bandwidths))}
    return {"wrong": most} if most else {}


def _numbers(output: str, label: str, number: str) -> list[str]:
    """With "" for one that is damaged, or may be cut short."""
    return re.findall(rf"{label}\s*:\s*(?:({number})\s)?", output)
