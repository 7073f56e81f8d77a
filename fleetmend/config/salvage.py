"""Finds, in a config with mistakes, the keys that say where Temporal is, and any sign that it means another."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches

from fleetmend.decoding import saved_text

NEEDED = ("temporal", "state_dir")
_OF_TEMPORAL = ("address", "namespace", "tls", "api_key_file")
_WITH_NAMESAKES = ("pools", "pool_defaults", "gateway", "routes", "schedules")
"""These have an `address`, a `namespace` or a `tls` of their own."""
_BLOCK = re.compile(r"^(?=[^\s#\]}-])", re.MULTILINE)
_COMMENT = re.compile(r"(?:^|\s)#.*")
_KEY = re.compile(r"""^[ \t]*([\w.-]+)|(?<![\w.-])([\w.-]+)["']?[ \t]*[:=]""", re.MULTILINE)


def blocks_of(saved: bytes) -> list[str]:
    """Each top-level key with the lines under it, whether or not they are YAML."""
    # YAML refuses what stands for a bad byte, so only a comment may lose one.
    text = saved_text(saved, "replace")
    lines = (re.sub("(^|\\s)#.*\ufffd.*", "", line).replace("\ufffd", "\0") for line in text.splitlines())
    return _BLOCK.split("".join(f"{line}\n" for line in lines))


def only_needed(blocks: Iterable[str]) -> str:
    """The other lines are left blank, so that a mistake keeps its line number."""
    return "".join(block if _head(block) in NEEDED else "\n" * block.count("\n") for block in blocks)


def stray_key(blocks: Iterable[str], missing: Collection[str]) -> str | None:
    """A key that looks like one of `missing`, or like a part of `temporal`, but is misspelt or misplaced."""
    for block in blocks:
        head = _head(block)
        if head not in NEEDED and resembles(head, NEEDED):
            return head
        keys: list[str] = [first or later for first, later in _KEY.findall(_COMMENT.sub("", block))]
        # kubernetes.job has a state_dir of its own.
        sought = [name for name in missing if name != "state_dir" or "job" not in keys]
        if head != "temporal" and not resembles(head, _WITH_NAMESAKES):
            sought += _OF_TEMPORAL
        if stray := next((key for key in keys if resembles(key, sought)), None):
            return stray
    return None


def resembles(key: str, names: Iterable[str]) -> bool:
    key, names = key.lower().replace("-", "_"), list(names)
    return any(key.startswith((f"{name}.", f"{name}_")) for name in names) or bool(
        get_close_matches(key, names, 1, 0.8)
    )


def _head(block: str) -> str:
    found = re.match(r"""["']?([\w.-]+)""", block)
    return found[1] if found else ""
