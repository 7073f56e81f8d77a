"""The templates, and the words that they use. All text is escaped."""

import re
import shlex
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from fleetmend.contracts.durations import moment, roughly
from fleetmend.contracts.records import machine_key
from fleetmend.contracts.results import Outcome
from fleetmend.contracts.text import counted, one_line
from fleetmend.diagnosis.history import describe_answer, standing
from fleetmend.diagnosis.report import failing, finding_lines
from fleetmend.workers.gateway.board.overview import MOST_CARDS
from fleetmend.workers.gateway.board.rows import machine_path


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(now=datetime.now(UTC), **values)


def _prose(text: str) -> Markup:
    return _with_code(one_line(text), _brief)


def _with_code(text: str, words: Callable[[str], Markup] = escape) -> Markup:
    """Our messages put commands between backticks."""
    parts = re.split("`([^`]+)`", text)
    return Markup().join(Markup("<code>{}</code>").format(p) if n % 2 else words(p) for n, p in enumerate(parts))


def _brief(text: str) -> Markup:
    """A physical host's name is three long hashes, which would crowd out the words."""
    parts = re.split(r"(?<![^ ])(/?[0-9a-f]{32}(?:/[0-9a-f]{32}){1,2})", text)
    host = Markup('<abbr title="{}">{}</abbr>')
    return Markup().join(
        host.format(part, re.sub("([0-9a-f]{6})[0-9a-f]+", r"\1…", part)) if n % 2 else part
        for n, part in enumerate(parts)
    )


def findings_as_html(details: dict[str, Any]) -> Markup:
    return Markup("\n").join(map(_with_code, finding_lines(details)[1:]))


def _printable(value: Any) -> Any:
    # A character that reverses the text after it could make one machine's name read as another's.
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return one_line(value)
    return value


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_printable,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"MOST_CARDS": MOST_CARDS, "OUTCOMES": [*Outcome], "machine_key": machine_key}
_TEMPLATES.filters |= {
    "answer": describe_answer,
    "counted": counted,
    "machine_path": machine_path,
    "shell": shlex.quote,
    "standing": standing,
    "failing": failing,
    "findings": findings_as_html,
    "long": roughly,
    "seconds": lambda seconds: roughly(timedelta(seconds=seconds)),
    "moment": moment,
    "prose": _prose,
    "words": lambda code: str(code).replace("_", " "),
}
