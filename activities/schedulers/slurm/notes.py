"""Our mark, with all that is to be put back. It is written before the change, so any worker can undo that.

It is the node's reason. Since Slurm and Cluster Toolkit overwrite reasons, a copy follows the node's own comment.
"""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import quote, unquote

from fleetmend.contracts.nodes import Mark, NodePhase

# No value has a space: slurmsync would take " State=" anywhere in a node's record for its state.
_TEXT = re.compile(
    rf"fleetmend: (?P<phase>{'|'.join(NodePhase)}) hold=(?P<hold>\S+) run=(?P<run>\S+)(?: since=(?P<since>\S+))?"
    r"(?: was=(?P<was>\S+))?(?: theirs=(?P<theirs>\S*))?(?P<pinned> pinned)?(?P<spared> spared)?"
    r"(?: suspended=(?P<suspended>[0-9_]+(?:,[0-9_]+)*))?(?: boot=(?P<boot>\S+))?(?P<ready> ready)?"
)
_IN_COMMENT = re.compile(r" ?\((fleetmend: [^()\n]*)\)")


@dataclass(frozen=True)
class Note:
    mark: Mark
    was: str = ""
    """Slurm's own reason, which ours replaced."""
    theirs: str | None = None
    """The reason of someone else's drain, which leaves room for this note only in the comment."""
    pinned: bool = False
    """Whether we added DRAIN to their DOWN."""
    spared: bool = False
    """Whether we added the node to SuspendExcNodes."""
    suspended: tuple[str, ...] = ()
    """The jobs that we suspended."""
    boot: str | None = None
    """The boot in which they ran."""
    ready: bool = False
    """Whether its run has nothing left to do before the VM may stop."""

    @property
    def text(self) -> str:
        """Never one of the bare words, such as XID, on which Cluster Toolkit reports the host itself."""
        mark = self.mark
        words = (
            f"fleetmend: {mark.phase} hold={_word(mark.hold_id)} run={_word(mark.run_id)}",
            mark.since and f"since={mark.since.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
            self.was and f"was={_word(self.was)}",
            self.theirs is not None and f"theirs={_word(self.theirs)}",
            self.pinned and "pinned",
            self.spared and "spared",
            self.suspended and f"suspended={','.join(self.suspended)}",
            self.boot and f"boot={self.boot}",
            self.ready and "ready",
        )
        return " ".join(word for word in words if word and isinstance(word, str))

    def after(self, comment: str) -> str:
        return f"{comment} ({self.text})" if comment else f"({self.text})"


def read_note(text: str) -> Note | None:
    """None if anyone has added to it, since resuming would then discard what they had to say."""
    if not (found := _TEXT.fullmatch(text)):
        return None
    try:
        since = datetime.strptime(found["since"], "%Y-%m-%dT%H:%M:%S%z") if found["since"] else None
    except ValueError:
        return None
    phase = NodePhase(found["phase"])
    return Note(
        Mark(hold_id=unquote(found["hold"]), run_id=unquote(found["run"]), phase=phase, since=since),
        was=unquote(found["was"] or ""),
        theirs=found["theirs"] and unquote(found["theirs"]),
        pinned=bool(found["pinned"]),
        spared=bool(found["spared"]),
        suspended=tuple(found["suspended"].split(",")) if found["suspended"] else (),
        boot=found["boot"],
        ready=bool(found["ready"]),
    )


def split_comment(comment: str) -> tuple[str, Note | None]:
    """The comment as it is without us, and our note."""
    for found in _IN_COMMENT.finditer(comment):
        if note := read_note(found[1]):
            return comment[: found.start()] + comment[found.end() :], note
    return comment, None


def _word(text: str) -> str:
    return quote(text, safe="/:")
