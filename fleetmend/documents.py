"""YAML and JSON that people supply, read within limits, so that no file hangs a command or exhausts its stack."""

import json
from typing import Any

import yaml

from fleetmend.decoding import saved_text

DEEPEST = 50
_MOST_REPEATED = 100_000
_CHARACTERS_TO_A_VALUE = 50
_TOO_DEEP = f"it is nested more than {DEEPEST} levels deep"


class TooDeep(ValueError):
    pass


def load_json(text: str | bytes, **hooks: Any) -> Any:
    try:
        document = json.loads(text if isinstance(text, str) else saved_text(text), **hooks)
    except RecursionError:
        raise TooDeep(_TOO_DEEP) from None
    level = [document]
    for _ in range(DEEPEST):
        containers = (
            each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)
        )
        if not (level := [item for container in containers for item in container]):
            return document
    raise TooDeep(_TOO_DEEP)


class BoundedLoader(yaml.SafeLoader):
    """Measures a document as if its aliases were written out, which is how everything after it sees it."""

    def __init__(self, stream: str | bytes) -> None:
        try:
            super().__init__(stream if isinstance(stream, str) else saved_text(stream))
        except UnicodeDecodeError as error:
            raise yaml.YAMLError(f"byte {error.start} is not {error.encoding} text") from None
        self._depth = self._repeated = 0
        self._measures: dict[yaml.Node, tuple[int, int]] = {}
        """The values and the levels of each node that has been read to its end."""

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if self._depth >= DEEPEST:
            raise _mistake(_TOO_DEEP, event.start_mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        assert node is not None
        if not isinstance(event, yaml.AliasEvent):
            self._measures[node] = self._measure(node)
            return node
        if node not in self._measures:
            raise _mistake(f"*{event.anchor} is used inside &{event.anchor}, so it would never end", event.start_mark)
        values, levels = self._measures[node]
        self._repeated += values
        if self._repeated > _MOST_REPEATED:
            raise _mistake(f"its aliases repeat more than {_MOST_REPEATED:,} values", event.start_mark)
        if self._depth + levels > DEEPEST:
            raise _mistake(_TOO_DEEP, event.start_mark)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _mistake("a key must be text; put a value that begins with { or [ in quotes", key.start_mark)
            # YAML lets the last of two `mode:` lines win in silence.
            if key.value in seen:
                raise _mistake(f"{key.value} is set twice", key.start_mark)
            seen.add(key.value)
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (AttributeError, LookupError, ValueError):
            kind = node.tag.rpartition(":")[2]
            raise _mistake(f"{str(node.value)[:40]!r} is no {kind}; put text in quotes", node.start_mark) from None

    def _measure(self, node: yaml.Node) -> tuple[int, int]:
        if isinstance(node, yaml.ScalarNode):
            return 1 + len(node.value) // _CHARACTERS_TO_A_VALUE, 1
        parts = [part for pair in node.value for part in pair] if isinstance(node, yaml.MappingNode) else node.value
        measures = [self._measures[part] for part in parts]
        return 1 + sum(values for values, _ in measures), 1 + max((levels for _, levels in measures), default=0)


def _mistake(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
