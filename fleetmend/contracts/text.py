"""Text from outside, made safe to show."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, AwareDatetime, Field

LONGEST_LINE = 2000
"""Of every note, reason and name that a person gives, by whatever way."""

# Look-alikes for what chat, Markdown and shells would act on.
_INERT = str.maketrans(
    {
        "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
        ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
        "@": "\N{FULLWIDTH COMMERCIAL AT}",
        "`": "'",
        "[": "(",
        "]": ")",
    }
)


Row = tuple[str, str | None]


def printable(text: str) -> str:
    # This text reaches terminals, where control characters could redraw an approval prompt.
    return text if text.isprintable() else "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def aligned(rows: Iterable[Row], indent: int = 2) -> list[str]:
    """Labels and their texts in two columns. A row with no text is left out."""
    shown = [(label, one_line(text)) for label, text in rows if text]
    width = max((len(label) for label, _ in shown), default=0)
    return [f"{' ' * indent}{label:<{width}}  {text}" for label, text in shown]


def shortened(text: str, longest: int) -> str:
    line = one_line(text[: 4 * longest])
    return line if len(line) <= longest else f"{line[: longest - 1]}…"


def inert(text: str, longest: int) -> str:
    """One short line that can mention nobody, hide no link and pass for no command of ours."""
    return shortened(text, longest).translate(_INERT)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Iterable[str], most: int = 5) -> str:
    """Like `a, b and 7 more`, each name once."""
    distinct = sorted(set(names))
    return ", ".join(distinct[:most]) + (f" and {len(distinct) - most:,} more" if len(distinct) > most else "")


def _plausible(time: datetime) -> datetime:
    if not 2000 <= time.year < 3000:
        raise ValueError(f"the year {time.year} cannot be right")
    return time


Line = Annotated[str, Field(max_length=LONGEST_LINE), AfterValidator(one_line)]
Moment = Annotated[AwareDatetime, AfterValidator(_plausible)]
