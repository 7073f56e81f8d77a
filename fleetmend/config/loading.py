"""Reads the config: the file, then FLEETMEND_… variables over it, then a command's flags over those.

pydantic-settings would pass over a misspelt variable; tests/config/test_variables.py has that and more.
"""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError

from fleetmend.config.as_typed import as_text, from_json, from_yaml
from fleetmend.config.salvage import NEEDED, blocks_of, only_needed, resembles, stray_key
from fleetmend.config.settings import Config, merged
from fleetmend.contracts.errors import ConfigError
from fleetmend.contracts.mistakes import explain
from fleetmend.decoding import saved_text
from fleetmend.documents import DEEPEST, TooDeep

_PREFIX = "FLEETMEND_"
_HINTS = {
    "'\\t'": " (indent with spaces, not tabs)",
    "undefined alias": " (put a value that begins with * in quotes)",
    "scanning an alias": " (put a value that begins with * in quotes)",
    "constructor for the tag": " (put a value that begins with ! in quotes)",
}


def load_config(path: str | Path | None = None, flags: Mapping[str, Any] | None = None) -> Config:
    """Load `path`, or FLEETMEND_CONFIG, or no file at all. `flags` are keys that outrank the rest."""
    file = _chosen(path)
    return _validated(read_keys(file) if file else {}, file, _variables(), flags)


def load_temporal_only(path: Path | None = None) -> Config:
    """Only `temporal` and `state_dir`, whatever mistakes the rest has. All else is the default, so run no worker on it.

    Raises ConfigError if those two have a mistake, or if there is doubt about which Temporal the file means.
    """
    file = _chosen(path)
    variables = {name: value for name, value in _variables().items() if resembles(_location(name)[0], NEEDED)}
    if file is None:
        return _validated({}, file, variables)
    saved, blocks = _read(file), []
    try:
        keys = _keys_in(saved, file)
    except ConfigError:
        blocks = blocks_of(saved)
        keys = _keys_in(only_needed(blocks), file)
    blocks += [f"{key}: {json.dumps(value, default=str)}" for key, value in keys.items()]
    config = _validated({key: keys[key] for key in NEEDED if key in keys}, file, variables)
    with contextlib.suppress(ConfigError):
        # Its keys tell which names are verified.
        return config.model_copy(update={"gateway": load_config(file).gateway})
    missing = {"temporal"} - keys.keys()
    if config.temporal.address is None:
        missing |= {"state_dir"} - config.model_fields_set
    if stray := stray_key(blocks, missing):
        raise ConfigError(
            f"Bad config in {file}: `{stray[:80]}` leaves in doubt which Temporal is meant. "
            "Check the spelling and indentation of `temporal`, of its keys and of `state_dir`."
        )
    return config


def read_keys(path: Path) -> dict[str, Any]:
    return _keys_in(_read(path), path)


def _chosen(path: str | Path | None) -> Path | None:
    path = path or os.environ.get("FLEETMEND_CONFIG")
    return Path(os.path.expanduser(path)) if path else None


def _variables() -> dict[str, str]:
    return {name: value for name, value in sorted(os.environ.items()) if value and _is_key(name)}


def _validated(
    keys: dict[str, Any], file: Path | None, variables: Mapping[str, str], flags: Mapping[str, Any] | None = None
) -> Config:
    for name, value in variables.items():
        try:
            _set(keys, _location(name), value)
        except TooDeep as error:
            raise ConfigError(f"Bad config in {name}: {error}.") from None
    try:
        return Config.model_validate(merged(as_text(keys), dict(flags or {})))
    except ValidationError as error:
        # The command has loaded the rest once before it adds its flags.
        sources = ["the flags"] if flags else [*([str(file)] if file else []), *variables]
        raise ConfigError(f"Bad config in {' or '.join(sources)}: {explain(error, Config)}") from None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}.") from None


def _keys_in(saved: bytes | str, path: Path) -> dict[str, Any]:
    try:
        keys = from_yaml(saved)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = next((hint for sign, hint in _HINTS.items() if sign in f"{error.context} {error.problem}"), "")
        hint = hint or _no_break_space(saved)
        raise ConfigError(f"Bad config in {path}{line}: {error.problem}{hint}.") from None
    except (yaml.YAMLError, ValueError) as error:
        problem = str(error).splitlines()[0]
        raise ConfigError(f"Bad config in {path}: {problem}. Is it YAML, saved as UTF-8?") from None
    if not isinstance(keys, dict | None):
        raise ConfigError(f"Bad config in {path}: expected keys and values, like `mode: observe`.")
    return dict(_with_empty_sections(keys, Config))


def _no_break_space(saved: bytes | str) -> str:
    """Text that is pasted from a web page or a chat has them."""
    before, found, _ = (saved if isinstance(saved, str) else saved_text(saved)).partition("\N{NO-BREAK SPACE}")
    return f" (line {len((before + found).splitlines())} has a no-break space; type a plain one)" if found else ""


def _with_empty_sections(keys: Any, annotation: Any) -> Any:
    """A section whose lines are all commented out is empty. Any other blank stays, and is a mistake."""
    inner: Callable[[Any], Any]
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        inner = {name: field.annotation for name, field in annotation.model_fields.items()}.get
    elif get_origin(annotation) is dict:
        inner = defaultdict(lambda: get_args(annotation)[1]).__getitem__
    elif get_origin(annotation) is UnionType:
        return _with_empty_sections(keys, get_args(annotation)[0])
    else:
        return keys
    if not isinstance(keys, dict):
        return {} if keys is None else keys
    return {key: _with_empty_sections(value, inner(key)) for key, value in keys.items()}


def _is_key(variable: str) -> bool:
    # Other FLEETMEND_ variables exist, but one that has `__` or is nearly a key can only be meant as one.
    name = variable.removeprefix(_PREFIX).lower()
    close = get_close_matches(name, Config.model_fields, cutoff=0.75)
    return variable.startswith(_PREFIX) and ("__" in name or any(abs(len(key) - len(name)) < 2 for key in close))


def _location(variable: str) -> list[str]:
    return variable.removeprefix(_PREFIX).lower().split("__", DEEPEST)


def _set(keys: dict[str, Any], location: list[str], text: str) -> None:
    # A variable's name has no letter case and no hyphens; a pool's name may.
    key = next((key for key in keys if str(key).lower().replace("-", "_") == location[0]), location[0])
    if location[1:]:
        keys[key] = dict(keys[key]) if isinstance(keys.get(key), dict) else {}
        _set(keys[key], location[1:], text)
        return
    try:
        keys[key] = merged(keys.get(key), from_json(text) if text[0] in "[{" else text)
    except json.JSONDecodeError:
        keys[key] = text  # such as `{name}.internal`
