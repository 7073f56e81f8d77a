"""What NVIDIA's drivers write to the kernel log of a fault, whichever sender carries it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from fleetmend.contracts.alerts import Alert
from fleetmend.contracts.requests import xid_from
from fleetmend.contracts.xids import NVLINK5, OFF_THE_BUS, RECOVERY_CHANGED, RECOVERY_LABEL, SXIDS, Recovery

MOST_CODES = 100

# A serial console's entry spells its line ends out, as a backslash and a letter.
_REST = r"(?:(?!\\[rn]|NVRM:\s|SXid\s\()[^\r\n]){0,300}"
# Any user can name a process, in 15 characters, which may come escaped.
_NAME = r"name=(?>\\x[0-9a-f]{2}|\\u[0-9a-f]{4}|\\[rnt]|.){0,15}"
# Without the driver's comma, a low code may be the start of another: a sender that cuts 79 short leaves 7.
_CODE = r"(?!1?[0-9]\b(?!,))(?P<xid>[0-9]{1,4})\b"
_LINE = re.compile(
    rf"NVRM:\sXid\s\([^()\n]{{1,64}}\):\s{_CODE}(?:,\spid=[^,\s]{{1,20}},\s{_NAME},)?{_REST}"
    # The lines that follow an SXid's first have its code, but registers in place of a severity.
    rf"|SXid\s\([^()\n]{{1,64}}\):\s(?P<sxid>[0-9]{{5}}),\s+(?P<severity>Fatal|Non-?fatal)\b{_REST}"
    r"|NVRM:\s+GPU\s(?:at\s)?[0-9a-f:.]{7,17}\s+(?:GPU\s)?has fallen off the bus"
    # The last of three lines, each of which may come as an entry of its own.
    r"|(?:NVRM:|this system has)\s+fallen off the bus and is not responding",
    re.IGNORECASE,
)
_PROCESS = re.compile(rf"{_NAME}(?:,|$)")
# Both take the last match, in case a process's name is not where the driver puts it.
_NVLINK5 = re.compile(r".*\b(Fatal|Non-?fatal)\s+XC[01]\b(?:[^(]*\((0x[0-9a-f]{8})\b)?", re.IGNORECASE)
_NEW_ACTION = re.compile(r".*\bto 0x([0-9a-f]+)(?: \(([^()]+)\))?", re.IGNORECASE)


class KernelLine(NamedTuple):
    xid: int
    recovery: str
    """In the driver's words. Empty if the line does not say."""
    text: str

    @property
    def labels(self) -> dict[str, str]:
        return {"xid": str(self.xid)} | ({RECOVERY_LABEL: self.recovery} if self.recovery else {})


def lines_in(log: str) -> list[KernelLine]:
    """One for each code and recovery, so that a harmless line never hides a fatal one."""
    lowered = log.lower()
    if "nvrm:" not in lowered and "sxid" not in lowered:
        return []
    lines = {line[:2]: line for line in filter(None, map(_read, _LINE.finditer(log)))}
    # A summary may quote the start of a line that a label has whole.
    whole = {xid for xid, recovery in lines if recovery}
    return [line for line in lines.values() if line.recovery or line.xid not in whole][:MOST_CODES]


def with_lines(alert: Alert, texts: Iterable[str]) -> list[Alert]:
    """An alert for each line that the texts quote. If it has a code of its own, only that code's lines count."""
    if not (lines := lines_in("\n".join(texts))):
        return [alert]
    own = _own_code(alert)
    others = {label: value for label, value in alert.labels.items() if label.lower() != "xid"}
    return [
        alert.model_copy(update={"labels": others | line.labels, "summary": alert.summary or line.text})
        for line in lines
        if own in (None, line.xid)
    ] or [alert]


def _own_code(alert: Alert) -> int | None:
    labels = {label.lower(): value for label, value in alert.labels.items()}
    with suppress(ValueError):
        return xid_from(labels.get("xid") or labels.get("err_code"))
    return None


def _read(found: re.Match[str]) -> KernelLine | None:
    line = found[0]
    if found["sxid"]:
        return KernelLine(sxid, found["severity"], line) if (sxid := int(found["sxid"])) in SXIDS else None
    xid, said = int(found["xid"] or OFF_THE_BUS), _PROCESS.sub("", line, count=1)
    if xid in NVLINK5 and (error := _NVLINK5.match(said)):
        return KernelLine(
            xid, Recovery.NONE if xid == 149 and _needs_no_reset(int(error[2] or "0", 16)) else error[1], line
        )
    if xid == RECOVERY_CHANGED and (action := _NEW_ACTION.match(said)):
        return KernelLine(xid, action[2] or action[1], line)
    return KernelLine(xid, "", line)


def _needs_no_reset(interrupt: int) -> bool:
    """The catalog ignores two reasons for a link to go down. Drivers from 575 on lay the word out differently."""
    link_went_down = interrupt & 0x3FF == 0x1C6 or interrupt & 0x7F == 0x11
    return link_went_down and interrupt >> 20 & 0x3F in (0x26, 0x28)
