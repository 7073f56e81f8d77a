"""A subset of the Logging query language. What it leaves out, such as bare search terms, is refused."""

import operator
import re
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any

from fleetmend.simulator.clock import read_rfc3339
from fleetmend.simulator.gce.errors import Json
from fleetmend.simulator.gce.filters import Test, values_at

_TOKEN = re.compile(r"""\s*("(?:[^"\\]|\\.)*"|=~|!~|!=|<=|>=|[()=<>:*]|[\w.+-]+)""", re.ASCII)
_FIELD = re.compile(
    r"logName|insertId|timestamp|receiveTimestamp|textPayload|resource\.type"
    r"|(jsonPayload|labels|resource\.labels)(\.\w+)+"
)
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d{1,3})?")
_KEYWORDS = ("AND", "OR", "NOT")
_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_DEEPEST = 64


def parse(text: str) -> Test:
    """Raises a ValueError that says what is wrong."""
    parser = _Parser(_tokens(text.rstrip()))
    if not parser.next:
        return lambda _: True
    test = parser.conjunction(parser.comparison)
    if parser.next:
        raise ValueError(f"unexpected '{parser.next}'")
    return test


def _tokens(text: str) -> list[str]:
    tokens, position = [], 0
    while position < len(text):
        if not (match := _TOKEN.match(text, position)):
            raise ValueError(f"syntax error at '{text[position : position + 20].strip()}'")
        tokens.append(match[1])
        position = match.end()
    return tokens


class _Parser:
    """NOT binds tightest, then OR, then AND. The same grammar joins comparisons, and the values of one."""

    def __init__(self, tokens: list[str]) -> None:
        self._left = tokens[::-1]
        self._depth = 0

    @property
    def next(self) -> str:
        return self._left[-1] if self._left else ""

    def _take(self) -> str:
        if not self._left:
            raise ValueError("the filter ends too soon")
        return self._left.pop()

    def _skip(self, token: str) -> bool:
        return self.next == token and bool(self._take())

    def conjunction(self, leaf: Callable[[], Test]) -> Test:
        tests = [self._disjunction(leaf)]
        while self.next not in ("", ")"):
            self._skip("AND")
            tests.append(self._disjunction(leaf))
        return lambda entry: all(test(entry) for test in tests)

    def _disjunction(self, leaf: Callable[[], Test]) -> Test:
        tests = [self._term(leaf)]
        while self._skip("OR"):
            tests.append(self._term(leaf))
        return lambda entry: any(test(entry) for test in tests)

    def _term(self, leaf: Callable[[], Test]) -> Test:
        if self._skip("NOT"):
            test = self._group(leaf)
            return lambda entry: not test(entry)
        return self._group(leaf)

    def _group(self, leaf: Callable[[], Test]) -> Test:
        if not self._skip("("):
            return leaf()
        self._depth += 1
        if self._depth > _DEEPEST:
            raise ValueError("parentheses are nested too deeply")
        test = self.conjunction(leaf)
        if not self._skip(")"):
            raise ValueError("a parenthesis is not closed")
        self._depth -= 1
        return test

    def comparison(self) -> Test:
        field = self._take()
        if not _FIELD.fullmatch(field):
            raise ValueError(f"'{field}' is not a field that the simulator can filter on")
        sign = self._take()
        if sign not in (*_ORDERINGS, ":", "=~", "!~"):
            raise ValueError(f"expected an operator after '{field}'")
        path = field.split(".")

        def value() -> Test:
            holds = _condition(field, sign, self._take())
            # So a missing field fails every comparison, even with !=, and a repeated one needs one match.
            return lambda entry: any(map(holds, values_at(entry, path)))

        if sign == ":" and self._skip("*"):
            return lambda entry: bool(values_at(entry, path))
        return self._group(value)


def _condition(field: str, sign: str, token: str) -> Callable[[Any], bool]:
    quoted = token.startswith('"')
    if not quoted and (token in _KEYWORDS or not re.match(r"[\w+-]", token)):
        raise ValueError(f"expected a value at '{token}'")
    wanted = re.sub(r'\\(["\\])', r"\1", token[1:-1]) if quoted else token
    if field in ("timestamp", "receiveTimestamp"):
        if sign not in _ORDERINGS or not quoted:
            raise ValueError(f"{field} can only be compared with a quoted time")
        moment = read_rfc3339(wanted if "T" in wanted else f"{wanted}T00:00:00Z")
        return lambda value: _ORDERINGS[sign](datetime.fromisoformat(value).timestamp(), moment)
    if sign in ("=~", "!~"):
        pattern = _pattern(wanted, quoted)
        return lambda value: isinstance(value, str) and bool(pattern.search(value)) == (sign == "=~")
    folded, number = wanted.casefold(), Decimal(wanted) if _NUMBER.fullmatch(wanted) else None
    compare = _ORDERINGS["=" if sign == ":" else sign]

    def holds(value: Json | str | int) -> bool:
        """The field's type decides how to compare, whether or not the filter's value is quoted."""
        if isinstance(value, str):
            return folded in value.casefold() if sign == ":" else compare(value.casefold(), folded)
        return isinstance(value, int) and number is not None and compare(value, number)

    return holds


def _pattern(text: str, quoted: bool) -> re.Pattern[str]:
    if not quoted or re.search(r"\(\?<?[=!]|\\[1-9]", text):
        raise ValueError("a pattern must be quoted, and RE2 has no look-around and no back-references")
    try:
        return re.compile(text)
    except re.error as error:
        raise ValueError(f"invalid pattern: {error}") from None
