"""The two grammars of the `filter` parameter: comparisons (AIP-160), and `eq`/`ne` with a pattern."""

import operator
import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

from fleetmend.simulator.gce.errors import Json, invalid

Test = Callable[[Json], bool]

_QUOTED = r""""(?:[^"\\]|\\.)*"|'[^']*'"""
_FIELD = r"[A-Za-z][\w.-]*"
_PATTERN_TERM = re.compile(rf"\s*({_FIELD})\s+(eq|ne)\s+(\S.*?)\s*", re.DOTALL)
_COMPARISON = re.compile(rf"""({_FIELD})\s*(!=|<=|>=|=|<|>|:)\s*({_QUOTED}|[^\s()"'=<>!]+)""")
_JOINER = re.compile(r"(AND|OR)(?=[\s(])")
_ORDERINGS = {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge}


def parse(text: str, fields: frozenset[str]) -> Test:
    """`fields` are the resource's top-level fields; a filter on any other is an error."""
    if not text.strip():
        return lambda _: True
    try:
        parser = _Parser(fields)
        test = parser.expression(text)
        if len(parser.grammars) > 1:
            raise ValueError("the two kinds of expression cannot be mixed")
    except (ValueError, re.error, RecursionError) as error:
        raise invalid("filter", text, f"Invalid list filter expression: {error}.") from None
    return test


class _Parser:
    def __init__(self, fields: frozenset[str]) -> None:
        self.fields = fields
        self.grammars: set[str] = set()

    def expression(self, text: str) -> Test:
        if match := _PATTERN_TERM.fullmatch(text):
            return self._pattern(*match.groups())
        # In AIP-160, OR binds more tightly than AND.
        groups: list[list[Test]] = []
        rest = text.strip()
        while rest or not groups:
            joiner = _JOINER.match(rest) if groups else None
            term, rest = self._term(rest[joiner.end() :].lstrip() if joiner else rest)
            if joiner and joiner[1] == "OR":
                self.grammars.add("comparison")
                groups[-1].append(term)
            else:
                groups.append([term])
        return lambda item: all(any(test(item) for test in group) for group in groups)

    def _term(self, text: str) -> tuple[Test, str]:
        if text.startswith("("):
            end = _closing_parenthesis(text)
            return self.expression(text[1:end]), text[end + 1 :].lstrip()
        if not (match := _COMPARISON.match(text)):
            raise ValueError(f"expected a comparison at '{text}'")
        self.grammars.add("comparison")
        path, sign, wanted = self._path(match[1]), match[2], _unquote(match[3])

        def test(item: Json) -> bool:
            found = any(_compare(value, sign, wanted) for value in values_at(item, path))
            return not found if sign == "!=" else found

        return test, text[match.end() :].lstrip()

    def _pattern(self, field: str, sign: str, literal: str) -> Test:
        self.grammars.add("pattern")
        if literal[0] in "\"'" and not re.fullmatch(_QUOTED, literal):
            raise ValueError("several expressions must each be in parentheses")
        if re.search(r"\(\?<?[=!]|\\[1-9]", literal):
            raise ValueError("RE2 has no look-around and no back-references")
        path, pattern = self._path(field), re.compile(_unquote(literal))
        return lambda item: any(pattern.fullmatch(_text(v)) for v in values_at(item, path)) == (sign == "eq")

    def _path(self, field: str) -> list[str]:
        path = field.split(".")
        if path[0] not in self.fields:
            raise ValueError(f"unknown field '{path[0]}'")
        return path


def _closing_parenthesis(text: str) -> int:
    depth = 0
    for token in re.finditer(rf"{_QUOTED}|\\.|[()]", text):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if depth == 0:
            return token.start()
    raise ValueError("a parenthesis is not closed")


def _unquote(literal: str) -> str:
    return literal[1:-1].replace('\\"', '"') if literal[0] in "\"'" else literal


def values_at(value: Any, path: list[str]) -> list[Any]:
    if isinstance(value, list):
        return [found for element in value for found in values_at(element, path)]
    if not path:
        return [value]
    return values_at(value[path[0]], path[1:]) if isinstance(value, dict) and path[0] in value else []


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _compare(value: Any, sign: str, wanted: str) -> bool:
    if sign == ":" and (wanted == "*" or isinstance(value, dict)):
        return wanted == "*" or wanted in value
    if sign not in _ORDERINGS:
        return _text(value) == wanted
    readers: tuple[Callable[[str], Any], ...] = (int, datetime.fromisoformat)
    for read in readers:
        try:
            return bool(_ORDERINGS[sign](read(_text(value)), read(wanted)))
        except (ValueError, TypeError):
            continue
    return bool(_ORDERINGS[sign](_text(value), wanted))
