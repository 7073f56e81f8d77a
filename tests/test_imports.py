"""What the product takes from other packages: only what it declares, and only what they make public."""

import ast
import os
import re
import sys
import tomllib
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# These import a package that their own distribution lists only under an extra.
ALSO_IMPORTS = {"google.auth.transport.requests": "requests"}


@cache
def sources():
    walk = os.walk(ROOT / "fleetmend", followlinks=True)
    paths = [Path(folder, name) for folder, _, names in walk for name in names if name.endswith(".py")]
    return {path.relative_to(ROOT).as_posix(): list(ast.walk(ast.parse(path.read_text()))) for path in paths}


def foreign_imports(nodes):
    """Each dotted name, with the name that it is bound to."""
    found = []
    for node in nodes:
        if isinstance(node, ast.Import):
            found += [(each.name, each.asname or each.name.split(".")[0]) for each in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            found += [(f"{node.module}.{each.name}", each.asname or each.name) for each in node.names]
    return [pair for pair in found if pair[0].split(".")[0] not in {"fleetmend", *sys.stdlib_module_names}]


def modules_of(requirements):
    """Without namespaces such as `google`, which many distributions share."""
    files = (file for line in requirements for file in distribution(re.split(r"[^\w.-]", line)[0]).files)
    return {".".join(file.with_suffix("").parts).removesuffix(".__init__") for file in files if file.suffix == ".py"}


def is_from(name, modules):
    return any(name.rsplit(".", parts)[0] in modules for parts in range(name.count(".") + 1))


def test_everything_that_is_imported_is_declared_and_only_a_fetch_needs_the_extra():
    declared, extra = modules_of(PROJECT["dependencies"]), modules_of(PROJECT["optional-dependencies"]["embedded"])
    imported = {(path, name) for path, nodes in sources().items() for name, _ in foreign_imports(nodes)}
    imported |= {(path, more) for path, name in imported for by, more in ALSO_IMPORTS.items() if is_from(name, {by})}

    assert {pair for pair in imported if not is_from(pair[1], declared)} == {("fleetmend/conda.py", "rattler")}
    assert "rattler" in extra


def test_no_private_name_of_a_library_is_used():
    used = set()
    for path, nodes in sources().items():
        names = {bound: name for name, bound in foreign_imports(nodes)}
        reached = [ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute) and node.attr[0] == "_"]
        reached = [name for name in reached if re.match(r"\w*", name)[0] in names]
        used |= {(path, name) for name in (*names.values(), *reached) if re.search(r"\._[^_]|temporalio\.bridge", name)}

    # What `workflow.instance()` returns is a runbook of ours.
    assert {pair for pair in used if not pair[1].startswith("workflow.instance().")} == set()
