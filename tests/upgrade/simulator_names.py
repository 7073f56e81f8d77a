"""Prints what the simulator offers, by how a program reaches it, and then its docstrings. Any version can run this."""

import importlib
import inspect
import json
import re
import typing
from functools import cache
from pathlib import Path

PACKAGE = "fleetmend.simulator"
ENTRANCES = {
    "": ("Fleet", "Repair"),
    ".cluster": ("Cluster", "ApiError"),
    ".nico": ("NicoSite",),
    ".ascend": ("AscendSite",),
    ".scenario": ("load_scenario",),
    ".exporter": ("serving_metrics",),
}
DEEPEST = 4


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith(PACKAGE)


def classes_in(annotation):
    if inspect.isclass(annotation) and is_ours(annotation):
        return [annotation]
    return [found for part in typing.get_args(annotation) for found in classes_in(part)]


def hints(thing):
    try:
        return typing.get_type_hints(thing)
    except NameError:  # imported only for type checking
        return {}


@cache
def parts(thing):
    """Each parameter and public member, with the functions and classes that it leads to."""
    if not inspect.isclass(thing):
        found = {f"({name})": [] for name in inspect.signature(thing).parameters if name != "self"}
        return found | {"()": classes_in(hints(thing).get("return"))}
    found = dict(parts(thing.__init__)) if is_ours(thing.__init__) else {}
    for base in filter(is_ours, reversed(thing.__mro__)):
        found |= {f".{name}": [] for name in re.findall(r"\bself\.([a-z]\w*)", inspect.getsource(base))}
        for name, member in vars(base).items():
            getter = getattr(member, "fget", None) or getattr(member, "func", None)
            leads_to = classes_in(hints(getter).get("return")) if getter else [member] * inspect.isfunction(member)
            found[f".{name}"] = leads_to
    found |= {f".{name}": classes_in(annotation) for name, annotation in hints(thing).items()}
    return {step: leads_to for step, leads_to in found.items() if not step.startswith((".__", "._", ".model_"))}


def walk(path, thing, depth, docstrings):
    docstrings.add(inspect.getdoc(thing) or "" if inspect.isclass(thing) and ".nico." in thing.__module__ else "")
    for step, leads_to in parts(thing).items():
        yield path + step
        for further in leads_to if depth < DEEPEST else ():
            yield from walk(path + step, further, depth + 1, docstrings)


def surface():
    roots = {
        name: getattr(importlib.import_module(PACKAGE + module), name)
        for module, names in ENTRANCES.items()
        for name in names
    }
    roots["Fleet.logging"] = type(roots["Fleet"](Path("unused")).logging)
    docstrings = set()
    paths = {path for name, root in roots.items() for path in walk(name, root, 0, docstrings)}
    return {"paths": sorted(paths), "docstrings": sorted(docstrings)}


if __name__ == "__main__":
    print(json.dumps(surface()))
