"""What a machine's record says is still owed, and what it may forget for room."""

from collections.abc import Iterator
from itertools import takewhile

from fleetmend.contracts.records import MachineRecord, RunLine
from fleetmend.contracts.results import NodeState
from fleetmend.contracts.text import shortened

ROOM = 96_000
"""In bytes. Every reader fetches all of it."""
_KEPT_WHOLE = 8


def since_its_return(record: MachineRecord) -> Iterator[RunLine]:
    """Newest first."""
    return takewhile(lambda line: line.status.node_state is not NodeState.RETURNED, record.newest_first)


def owing(record: MachineRecord) -> list[RunLine]:
    """Since the machine was last given back: its hold, each call that has not settled, all data not back or saved."""
    found, debts = [], set[tuple[str, ...]]()
    for line in since_its_return(record):
        # Each retry notes the same debts again, and the latest will do.
        if new := set(_debts(line)) - debts:
            found.append(line)
            debts |= new
    return found


def _debts(line: RunLine) -> Iterator[tuple[str, ...]]:
    if line.status.node_state is NodeState.HELD:
        yield ("hold",)
    checkpoint = line.checkpoint
    if checkpoint is not None and checkpoint.set_aside:
        yield ("volumes", checkpoint.set_aside)
    if checkpoint is None or not (checkpoint.intents or checkpoint.finished):
        yield from (("call", sent.action) for sent in line.sent)
    elif not checkpoint.finished:
        calls = [intent for intent in checkpoint.intents if not (intent.operation and intent.operation.failed)]
        yield from (("call", intent.action, intent.request_id) for intent in calls)
        if calls and checkpoint.backup and checkpoint.wants_restore:
            yield ("backup", checkpoint.backup.spec.location)


def bounded(record: MachineRecord, room: int = ROOM) -> MachineRecord:
    """Old lines are cut to their gist, and then dropped: first those of runs that changed nothing."""
    lines = {line.execution: line for line in record.lines}
    sizes = {execution: _size(line) for execution, line in lines.items()}
    if sum(sizes.values()) <= room:
        return record
    newest = record.newest_first
    needed = [*record.open_lines, *owing(record), *[line for line in newest if line.touched][:_KEPT_WHOLE], *newest[:1]]
    kept = {line.execution for line in needed}
    spare = [line for line in reversed(newest) if line.execution not in kept]
    idle, acted = [line for line in spare if not line.touched], [line for line in spare if line.touched]
    for some, cut in ((idle, _gist), (acted, _gist), (idle, None), (acted, None)):
        for line in some:
            if sum(sizes.values()) <= room:
                break
            if cut is None:
                del lines[line.execution], sizes[line.execution]
            else:
                lines[line.execution] = cut(line)
                sizes[line.execution] = _size(lines[line.execution])
    return record.model_copy(update={"lines": tuple(lines.values())})


def _gist(line: RunLine) -> RunLine:
    status = line.status
    details = {key: status.details[key] for key in ("approvals",) if key in status.details}
    short = status.model_copy(update={"summary": shortened(status.summary, 200), "next_step": "", "details": details})
    return line.model_copy(update={"status": short, "request": None, "notes": {}})


def _size(line: RunLine) -> int:
    return len(line.model_dump_json(exclude_defaults=True).encode())
