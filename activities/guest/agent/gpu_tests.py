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
        document, _ = json.JSONDecoder().raw_decode(output[max(output.find("{"), 0) :])
        root = document.get("DCGM Diagnostic") or document["DCGM GPU Diagnostic"]
        tests = [_test(test) for category in root.get("test_categories") or () for test in category["tests"]]
        error = root.get("runtime_error") or document.get("runtime_error")
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}
    return {"tests": tests, "error": printable(str(error)) if error else None}


def _test(test: dict[str, Any]) -> dict[str, object]:
    results = [*(test.get("results") or ()), *filter(None, [test.get("test_summary")])]
    warnings = {}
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
        "warnings": sorted(warnings.values(), key=lambda each: each["severity"] == 5)[:_MOST_WARNINGS],
    }


def read_nccl(output: str) -> dict[str, object]:
    wrong = re.search(r"Out of bounds values\s*:\s*(\d{1,18})", output)
    bandwidth = re.search(r"Avg bus bandwidth\s*:\s*(\d{1,9}(?:\.\d+)?)", output)
    return {"wrong": int(wrong[1]), "bandwidth": float(bandwidth[1])} if wrong and bandwidth else {}
