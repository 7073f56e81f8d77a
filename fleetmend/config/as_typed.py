"""Keeps the config's values as they were typed. YAML alone makes 8 of `010`, 1320 of `22:00` and true of `yes`."""

import json
import re
from typing import Any

import yaml

from fleetmend.documents import BoundedLoader, load_json

_TAG = "tag:yaml.org,2002:"
_NUMBER_OR_TRUTH = re.compile(r"true|false|-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?")


def _scalar(text: str) -> Any:
    """A number or a truth only if its text can be had back from it."""
    return value if _NUMBER_OR_TRUTH.fullmatch(text) and json.dumps(value := json.loads(text)) == text else text


class _Loader(BoundedLoader):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        guessed = tag.removeprefix(_TAG) in ("bool", "int", "float", "timestamp", "value")
        return f"{_TAG}str" if guessed and isinstance(_scalar(value), str) else tag

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        texts = [key for key, _ in node.value if key.tag != f"{_TAG}merge"]
        if (match := _route_match(node)) is not None:
            # A label can say `null`, too.
            listed = (value.value if isinstance(value, yaml.SequenceNode) else [value] for _, value in match.value)
            texts += [value for values in listed for value in values if value.tag == f"{_TAG}null" and value.value]
        for text in texts:
            text.tag = f"{_TAG}str"
        return node


def _route_match(node: yaml.MappingNode) -> yaml.MappingNode | None:
    return next((v for key, v in node.value if key.value == "match" and isinstance(v, yaml.MappingNode)), None)


def from_yaml(saved: bytes | str) -> Any:
    return yaml.load(saved, _Loader)


def from_json(text: str) -> Any:
    return load_json(text, parse_int=_scalar, parse_float=_scalar, parse_constant=str)


def as_text(value: Any, location: tuple[Any, ...] = ()) -> Any:
    """Each key's own type then says whether its text is a number. Only a runbook knows that of its `inputs`."""
    if location[:1] in (("routes",), ("schedules",)) and location[2:] == ("inputs",):
        return value
    if isinstance(value, dict):
        return {key: as_text(item, (*location, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [as_text(item, (*location, place)) for place, item in enumerate(value)]
    return json.dumps(value) if isinstance(value, int | float) else value
