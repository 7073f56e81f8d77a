"""Shell patterns. One that is written in some other notation would load and never match, so it is refused."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator

from fleetmend.contracts.base import Several

_SET = re.compile(r"\[!?+\]?+[^\]]*\]")
_LIST = "give a list, like [a, b]"
# Each is sought outside brackets, so that brackets can make any character stand for itself.
_NOTATIONS = {
    # Not in a title, such as "Prod | GPU fault".
    r"(?<! )\||\|(?! )|^\S+(?: \| \S+)* \|(?= \S+$)": _LIST,
    r"\{(?=[^{}]*(?:,|\.\.)[^{}]*\})": _LIST,
    r"^[\w*?.@-]+,(?= ?[\w*?.@-]+(?:, ?[\w*?.@-]+)*$)": _LIST,
    r"^\^|\$$": "leave it out: a pattern always stands for the whole value",
    r"^[~=!]": "there are no operators; name the values that you want",
    r"\\(?=\.|[dw](?:[+*{]|$))|(?<=[.\0])\+|(?<=\0)\{": "write * for any text, ? for a character, [0-9] for a digit",
}


def shell_pattern(typed: str, *, dotted: bool = False) -> str:
    """With `dotted`, a dot before a star is likely to be meant as one, as in `10.0.*`."""
    pattern = typed.strip()
    if not pattern:
        raise ValueError("an empty pattern matches nothing")
    if not pattern.isprintable() or re.fullmatch("[\u2018-\u201f].*[\u2018-\u201f]", pattern):
        raise ValueError(f"{pattern[:100]!a} has curly quotes or an invisible character; type it again")
    _check_sets(pattern)
    plain, wrong = _SET.sub("\0", pattern), f"{pattern[:100]!r} is not a shell pattern"
    for notation, advice in _NOTATIONS.items():
        if found := re.search(notation, plain):
            sign = found[0][-1]
            literal = "?" if sign in "^!" else f"[{sign}]"
            raise ValueError(f"{wrong}, where {sign} is only a character; {advice} (or {literal} for the character)")
    if re.search(r"^\.\*" if dotted else r"(?<!\*)\.\*", plain):
        starred, literal = pattern.replace(".*", "*")[:100], pattern.replace(".*", "[.]*")[:100]
        raise ValueError(f'{wrong}, where a dot is only a dot; write "{starred}" (or "{literal}" for a dot)')
    return pattern


def _check_sets(pattern: str) -> None:
    if " " in pattern and (tag := re.search(r"(?<!\S)\[([^\W\d][\w ]{1,40})\](?!\S)", pattern)):
        raise ValueError(f"in a shell pattern, {tag[0]} is one of these letters; for the text, write [[]{tag[1]}]")
    for found in _SET.findall(pattern):
        if found.startswith("[^"):
            raise ValueError(f"in a shell pattern, {found[:100]} is written [!{found[2:100]}")
        # Slurm's gpu-[01-16] would take gpu-0, gpu-1 and gpu-6.
        if re.fullmatch(r"\[\d+(-\d+)?(,\d+(-\d+)?)*\]", found) and re.search(r"\d\d[-,]|[-,]\d\d", found):
            raise ValueError(
                f"in a shell pattern, {found[:100]} is one character and no range of numbers; "
                'give a list, like ["gpu-0[1-9]", "gpu-1[0-6]"]'
            )


def label_pattern(label: str, typed: str) -> str:
    is_address_or_version = re.fullmatch(r"[0-9.*]+", typed.strip()) and label.lower() not in ("xid", "err_code")
    return shell_pattern(typed, dotted=bool(is_address_or_version))


def fits_any(text: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(text.lower(), pattern.lower()) for pattern in patterns)


def _of_google_names(typed: str) -> str:
    """Google's names are all in lower case."""
    if ".*" in typed:
        starred = typed.replace(".*", "*")
        raise ValueError(f'{typed[:100]!r} is not a shell pattern; write "{starred[:100]}"')
    pattern = shell_pattern(typed).lower()
    plain = re.sub(r"\[!?[a-z0-9,-]+\]", "?", pattern)
    if not re.fullmatch(r"[a-z*?][a-z0-9*?-]*", plain) or plain.endswith("-"):
        raise ValueError(
            f"{typed[:100]!r} can match no name of Google's, which has only letters, digits and hyphens between them; "
            'write the name alone, or a pattern like "gpu-*" or "a3-*"'
        )
    return pattern


def _of_people(typed: str) -> str:
    pattern = shell_pattern(typed, dotted=True)
    if pattern.startswith("@"):
        raise ValueError(f'{pattern[:100]!r} is nobody\'s whole name; write "*{pattern[:100]}"')
    return pattern


GoogleNames = Annotated[tuple[Annotated[str, AfterValidator(_of_google_names)], ...], Several]
People = Annotated[tuple[Annotated[str, AfterValidator(_of_people)], ...], Several]
Patterns = Annotated[tuple[Annotated[str, AfterValidator(shell_pattern)], ...], Several]
