"""Reads the end of NodeD's <nodename>.log, in either generation and with either prefix.

A round of a full mesh has a thousand lines, so records are picked out of each block's bytes in one pass, and
only the lines that begin a round have their prefix read.
"""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import pairwise

from fleetmend.contracts.pingmesh import Generation
from fleetmend.diagnosis.pingmesh.results import MOST_ROUNDS, Address, NodeResults, PingRound, doubted_by
from fleetmend.diagnosis.pingmesh.topology import ONLY_A3, UnreadableResults, UnsupportedHardware

NPUS = 16
_RECORD_BYTES, _HEADER_BYTES = 300, 130

_TIME = re.compile(rb"([12]\d{3})[-/](\d\d)[-/](\d\d) (\d\d):(\d\d):(\d\d)\.(\d{6})(DST)?")
_ROUND = re.compile(rb"uid: (\w*), config: [^\n]{0,300}?TaskInterval: ?(\d{1,2})[^\n]{0,300}\n")
_BLOCK = re.compile(rb"physicID: (\d{1,9}), taskID: (\d+), DestNum: (\d{1,9})")
_A5_BLOCK = re.compile(rb"physicID: (?<=  physicID: )\d+, taskID: \d+\r?\n")
_RECORD = re.compile(
    rb'"source_addr": ?"([^"\n]*)", ?"target_addr": ?"([^"\n]*)", ?"suc_pkt_num": ?(\d{1,20}), ?'
    rb'"fail_pkt_num": ?(\d{1,20}),[^\n{}]{0,300}"reply_stat_num": ?(\d{1,20}), ?"ping_total_num": ?(\d{1,20})}'
)
_TARGET = re.compile(
    rb'target_addr":"([^"\n]*)","suc_pkt_num":(?:[1-9]\d{0,19},"fail_pkt_num":0|\d{1,20},"fail_pkt_num":[1-9]\d{0,19}),'
)
_LOSSY = re.compile(rb'target_addr":"([^"\n]*)","suc_pkt_num":(\d{1,20}),"fail_pkt_num":([1-9]\d{0,19}),')
_ADDRESS = re.compile(rb"192\.(\d{1,4})\.[2-5]\.(1\d\d)")
_EID = re.compile(rb"[0-9a-fA-F]{32}")
_STARTED = b"logger init success"


def bytes_wanted(nodes_in_super_pod: int, rounds: int) -> int:
    """Enough of a mesh log for `rounds` and a cut one at each end. Of a ring's it is far more."""
    targets = NPUS - 1 + max(nodes_in_super_pod - 1, 0)
    return (rounds + 2) * NPUS * (targets * _RECORD_BYTES + 2 * _HEADER_BYTES)


def read_log(node: str, data: bytes, *, written_at: datetime | None = None) -> NodeResults:
    """`data` may begin anywhere. `written_at`, the file's mtime, is taken for the time of its last line."""
    starts = _round_starts(data)
    if not starts:
        _require_results(node, data)
    last_line_at = _last_time(data)
    shift = written_at - last_line_at if written_at and last_line_at else timedelta()
    results = NodeResults(node, zoned=written_at is not None, last_line_at=last_line_at and last_line_at + shift)
    if not starts:
        return results

    reader = _Reader(node)
    bounds = pairwise([*(header.end() for _, header in starts), len(data)])
    rounds = [reader.read(at + shift, data[begin:end]) for (at, _), (begin, end) in zip(starts, bounds, strict=True)]
    header = starts[-1][1]
    cut = _is_cut(data[header.end() :])
    records, records_before = reader.counts[-1], reader.counts[-2] if len(rounds) > 1 else 1
    # No line ends a round. One that is shorter than the round before may still be growing.
    if records < records_before or (cut and records != records_before):
        unfinished = rounds.pop()
        doubted = doubted_by(unfinished, rounds[-1] if rounds else None, reader.server, cut=cut)
        results = replace(results, doubted=doubted)
    return replace(
        results,
        rounds=tuple(rounds),
        server=reader.server,
        generation=reader.generation,
        interval=int(header[2]) or None,
        uid=header[1].decode(),
    )


class _Reader:
    """Reads rounds in order, and remembers what takes more than one round to see."""

    def __init__(self, node: str) -> None:
        self.node = node
        self.server: int | None = None
        self.generation: Generation | None = None
        self.counts: list[int] = []
        self._blocks: set[tuple[int, bytes]] = set()
        self._cycles: dict[tuple[int, bytes], int] = {}
        self._targets: dict[tuple[bytes, ...], dict[Address, float]] = {}

    def read(self, at: datetime, text: bytes) -> PingRound:
        _, *parts = _BLOCK.split(text)
        blocks = [(int(parts[i]), parts[i + 1], int(parts[i + 2]), parts[i + 3]) for i in range(0, len(parts), 4)]
        if not blocks:
            _refuse_a5(self.node, text)
        elif any(task != b"0" or targets > 2 for _, task, targets, _ in blocks):
            self.generation = Generation.MESH
        else:
            self.generation = Generation.RING

        present = {(npu, task) for npu, task, _, _ in blocks}
        self._blocks |= present
        # In a mesh, an NPU may lose one of its two blocks.
        unsampled = {npu for npu, _ in self._blocks - present} & {npu for npu, _ in present}
        restarted = set()
        losses: dict[int, dict[Address, float]] = {}
        self.counts.append(0)
        for npu, task, targets, lines in blocks:
            if not (first := _RECORD.search(lines)):
                unsampled |= {npu} if targets else set()
                continue
            self.server, device = self._address(first[1])
            if int(first[6]) < self._cycles.get((device, task), 0):
                restarted.add(device)
            self._cycles[device, task] = int(first[6])
            records, measured = self._usual(lines) or self._measured(lines)
            self.counts[-1] += records
            # A record that is lost or damaged may have told of a loss. Too many are another block's.
            if not len(measured) == records == targets:
                unsampled.add(device)
            if measured and records <= targets:
                losses.setdefault(device, {}).update(measured)
        return PingRound(at, losses, frozenset(unsampled), frozenset(restarted))

    def _usual(self, lines: bytes) -> tuple[int, dict[Address, float]] | None:
        """The short way, for a block of whole records that all hold a sample. Its targets recur each round."""
        targets = tuple(_TARGET.findall(lines))
        if not len(targets) == lines.count(b"{") == lines.count(b"}") or b'"reply_stat_num":0' in lines:
            return None
        if targets not in self._targets:
            self._targets[targets] = {_address(target) or self._address(target): 0.0 for target in targets}
        if not (lossy := _LOSSY.findall(lines)):
            return len(targets), self._targets[targets]
        losses = {self._address(to): int(lost) / (int(answered) + int(lost)) for to, answered, lost in lossy}
        return len(targets), self._targets[targets] | losses

    def _measured(self, lines: bytes) -> tuple[int, dict[Address, float]]:
        records = _RECORD.findall(lines)
        return len(records), {
            _address(target) or self._address(target): int(lost) / sent
            for _, target, answered, lost, cycles, _ in records
            if cycles != b"0" and (sent := int(answered) + int(lost))
        }

    def _address(self, text: bytes) -> Address:
        if address := _address(text):
            return address
        if _EID.fullmatch(text):
            raise _a5(self.node)
        shown = text[:40].decode(errors="replace")
        raise UnreadableResults(f"The log of {self.node} probes {shown!r}, which is no NPU's address. {ONLY_A3}")


@lru_cache(maxsize=4096)
def _address(text: bytes) -> Address | None:
    match = _ADDRESS.fullmatch(text)
    return Address(int(match[1]), 199 - int(match[2])) if match else None


def _round_starts(data: bytes) -> list[tuple[datetime, re.Match[bytes]]]:
    starts = []
    for header in list(_ROUND.finditer(data))[-MOST_ROUNDS - 1 :]:
        if at := _time(data[data.rfind(b"\n", 0, header.start()) + 1 : header.start()]):
            starts.append((at, header))
    return starts


def _time(text: bytes) -> datetime | None:
    """The last time in `text`: after a crash, a new line follows a cut one with no newline between them."""
    for *fields, summer in reversed(_TIME.findall(text)):
        year, month, day, hour, minute, second, micro = map(int, fields)
        try:
            at = datetime(year, month, day, hour, minute, second, micro, tzinfo=UTC)
            return at - timedelta(hours=1 if summer else 0)
        except (ValueError, OverflowError):
            continue
    return None


def _last_time(data: bytes) -> datetime | None:
    return _time(data[-1024:]) or _time(data)


def _is_cut(text: bytes) -> bool:
    """Whether a round visibly stops short: inside a line, or inside its last block."""
    last_line = text[text.rfind(b"\n") + 1 :].strip()
    if last_line and not last_line.endswith(b"}"):
        return True
    block = _BLOCK.match(text, max(text.rfind(b"physicID: "), 0))
    return block is not None and len(_RECORD.findall(text, block.end())) < int(block[3])


def _require_results(node: str, data: bytes) -> None:
    """A log without a round is fine when it is empty, has only just begun, or is a piece of one round."""
    _refuse_a5(node, data)
    if _RECORD.search(data):
        return
    lines = data.removeprefix(b"\xef\xbb\xbf").splitlines()
    if any(line.strip() and _STARTED not in line and b"filewriter/" not in line for line in lines):
        raise UnreadableResults(
            f"The log of {node} is not a pingmesh result log: no line in it begins a round (`uid: ..., config: ...`)."
        )


def _refuse_a5(node: str, text: bytes) -> None:
    if _A5_BLOCK.search(text):
        raise _a5(node)


def _a5(node: str) -> UnsupportedHardware:
    return UnsupportedHardware(f"The log of {node} comes from A5 hardware. {ONLY_A3}")
