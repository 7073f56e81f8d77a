"""This boot's kernel log, and the few lines of it that tell of a fault."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from fleetmend.activities.guest.agent.failure import printable
from fleetmend.activities.guest.agent.host import HostShell

_SECONDS = 5.0
_MOST_KINDS = 40
_LONGEST_LINE = 240
_LONGEST_PREFIX = 60
# Too long for a process's name, which other lines quote, to pass for a GPU's.
_FAULT = re.compile(r"(?:NVRM: |S)Xid \([^()]*\): (\d+)|fallen off the bus")
_BUS = re.compile(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}", re.IGNORECASE)
# What makes two lines of one code mean different things.
_GRAVITY = re.compile(r"\bnon-?fatal\b|\bfatal\b(?:\s+XC[01][^(]{0,40}\(0x\w+)?|\bto 0x\w+ \(", re.IGNORECASE)
_IO_ERROR = re.compile(r"(?:I/O|critical medium) error, dev (\w+)")


def read_log(host: HostShell) -> str | None:
    for command in (("dmesg",), ("journalctl", "--dmesg", "--boot", "--quiet", "--output=short-monotonic")):
        ran = host.run(*command, seconds=_SECONDS)
        # The journal shows a login that may not read it nothing, and calls that a success.
        if ran.status == 0 and (ran.output or command == ("dmesg",)):
            return ran.text
    return None


def xids_in(log: str) -> list[dict[str, Any]]:
    """The latest line of each kind, with every GPU that has had one. Each code's newest comes before any's second."""
    kinds: dict[tuple[str, ...], dict[str, Any]] = {}
    for line in log.split("\n"):
        if found := _FAULT.search(line):
            kind = (found[1] or "", *_GRAVITY.findall(line))
            buses = kinds.pop(kind, {}).get("buses", [])
            buses = sorted({*buses, *(bus.lower() for bus in _BUS.findall(line)[:1])})[:16]
            kinds[kind] = {"line": _shortened(line, found.start()), "buses": buses, "code": kind[0]}
    newest_first = list(kinds.values())[::-1]
    seen: Counter[str] = Counter()
    for entry in newest_first:
        seen[entry["code"]] += 1
        entry["rank"] = seen[entry["code"]]
    newest_first.sort(key=lambda entry: entry["rank"])
    return [{"line": entry["line"], "buses": entry["buses"]} for entry in newest_first[:_MOST_KINDS]]


def _shortened(line: str, start: int) -> str:
    """After the journal's host name, the code would fall in the middle that is left out."""
    if start > _LONGEST_PREFIX and len(printable(line, 2 * _LONGEST_LINE)) > _LONGEST_LINE:
        line = f"{line[:24]}... {line[start:]}"
    return printable(line.strip(), _LONGEST_LINE)


def io_errors_in(log: str) -> Counter[str]:
    """By device."""
    return Counter(_IO_ERROR.findall(log))
