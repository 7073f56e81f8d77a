"""Reads ping_result_<server>.csv and its -bak from shared storage. Nothing in them marks a round."""

import csv
import math
from collections import deque
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from fleetmend.contracts.pingmesh import Generation
from fleetmend.decoding import saved_text
from fleetmend.diagnosis.pingmesh.results import MOST_ROUNDS, Address, NodeResults, PingRound, doubted_by
from fleetmend.diagnosis.pingmesh.topology import (
    ONLY_A3,
    UnreadableResults,
    UnsupportedHardware,
    npu_of,
    number_in,
    server_of,
)

_COLUMNS = ("srcAddr", "dstAddr", "maxDelay", "avgLossRate", "timestamp")
_EID_DIGITS, _TIMESTAMP_DIGITS = 32, 13


class _Row(NamedTuple):
    source: Address
    target: Address
    loss: float | None
    at: datetime


def read_csv(node: str, *files: bytes) -> NodeResults:
    """`files` are one node's, the -bak first."""
    groups: list[list[_Row]] = []
    cut = False
    for data in files:
        rows, cut = _rows(node, data)
        # NodeD may rotate between a caller's two reads, and then the same rows come twice.
        seen = {row for group in groups for row in group}
        groups += _split([row for row in rows if row not in seen])
    if not groups:
        return NodeResults(node)
    groups.sort(key=lambda group: group[0].at)
    server = groups[-1][0].source.server
    rounds = [_round(group) for group in groups[-MOST_ROUNDS:]]
    doubted: frozenset[int] = frozenset()
    if len(groups[-1]) < len(groups[-2]) if len(groups) > 1 else cut:
        unfinished = rounds.pop()
        doubted = doubted_by(unfinished, rounds[-1] if rounds else None, server, cut=cut)
    return NodeResults(node, tuple(rounds), server, Generation.RING, doubted=doubted, last_line_at=groups[-1][-1].at)


def _rows(node: str, data: bytes) -> tuple[list[_Row], bool]:
    """The rows, and whether a cut one followed them."""
    text = saved_text(data, "replace")
    lines = text.splitlines()
    unterminated = bool(lines) and not text.endswith(("\n", "\r"))
    cut = unterminated and len(lines[-1].rpartition(",")[2]) != _TIMESTAMP_DIGITS
    if cut and (len(lines) > 1 or "pingTaskId".startswith(lines[0][:10])):
        lines.pop()
    try:
        table = [(number, row) for number, row in enumerate(csv.reader(lines), 1) if any(map(str.strip, row))]
    except csv.Error as error:
        raise UnreadableResults(f"The CSV of {node} is not CSV: {error}.") from None
    if not table:
        return [], cut
    header = [name.strip() for name in table[0][1]]
    if missing := [name for name in _COLUMNS if name not in header]:
        raise UnreadableResults(
            f"The CSV of {node} is not as NodeD writes it: its first line has no comma-separated column {missing[0]}."
        )
    places = [header.index(name) for name in _COLUMNS]
    rows = []
    for number, cells in table[1:]:
        if cells == table[0][1]:
            continue
        try:
            rows.append(_row(node, *(cells[place].strip() for place in places)))
        except (IndexError, ValueError):
            shown = ",".join(cells)[:120]
            raise UnreadableResults(f"Line {number} of the CSV of {node} is not as NodeD writes it: {shown}") from None
    return rows, cut


def _row(node: str, source: str, target: str, delay: str, rate: str, timestamp: str) -> _Row:
    if len(source) == _EID_DIGITS or source.count(".") == 3:
        raise UnsupportedHardware(f"The CSV of {node} comes from A5 hardware: its addresses are no SDIDs. {ONLY_A3}")
    loss = float(rate)
    if not 0 <= loss <= 1 or len(timestamp) != _TIMESTAMP_DIGITS or not timestamp.isdecimal():
        raise ValueError
    # No packets at all are written as no loss. Only the want of a delay tells that from a perfect round.
    sampled = loss > 0 or 0 < float(delay) < math.inf
    at = datetime.fromtimestamp(int(timestamp) / 1000, UTC)
    return _Row(_address(number_in(source)), _address(number_in(target)), loss if sampled else None, at)


def _address(sdid: int) -> Address:
    return Address(server_of(sdid), npu_of(sdid))


def _split(rows: list[_Row]) -> list[list[_Row]]:
    """A pair that comes again proves that a round ended since it last came. It ended at the longest pause."""
    groups = []
    begin = 0
    seen: dict[tuple[Address, Address], int] = {}
    pauses: deque[tuple[timedelta, int]] = deque()  # each is longer than all that came after it
    for index, row in enumerate(rows):
        pause = row.at - rows[max(index - 1, 0)].at
        while pauses and pauses[-1][0] <= pause:
            pauses.pop()
        pauses.append((pause, index))
        last = seen.get((row.source, row.target), -1)
        if last >= begin:
            while pauses[0][1] <= last:
                pauses.popleft()
            _, end = pauses[0]
            groups.append(rows[begin:end])
            begin = end
        seen[row.source, row.target] = index
    return [*groups, rows[begin:]] if rows else []


def _round(rows: list[_Row]) -> PingRound:
    losses: dict[int, dict[Address, float]] = {}
    for row in rows:
        if row.loss is not None:
            losses.setdefault(row.source.device, {})[row.target] = row.loss
    return PingRound(rows[0].at, losses, unsampled=frozenset(row.source.device for row in rows if row.loss is None))
