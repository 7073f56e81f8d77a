"""Every name that the release's docs show is still there, unless the changelog gives its upgrade step."""

import asyncio
import importlib
import json
import os
import re
import subprocess
import sys
from itertools import takewhile

import pytest

from tests.compatibility.reference import FILES
from tests.upgrade import simulator_names
from tests.upgrade.release import ROOT, unpack

# What is gone, as a test below names it, and words of its upgrade step in CHANGELOG.md.
GIVEN_UP = {}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("release"))


def rows(page):
    """The cells of each table's rows, under their heading."""
    for section in page.split("\n## "):
        for line in re.findall(r"(?m)^\| (`.*) \|$", section):
            yield section.partition("\n")[0], re.split(r"(?<!\\)\|", line)


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def in_commands(page):
    yield from re.findall(r"(?m)^## (.*)", page)
    for command, (flags, _) in rows(page):
        choices = re.search(r"\[(.*\|.*)\]", flags)
        for flag in re.findall(r"(?<![\w-])--?[a-z][\w-]*", flags):
            yield f"{command} {flag}"
            yield from (f"{command} {flag} {choice}" for choice in (choices[1].split("\\|") if choices else ()))


def python_rows(page):
    """Each name, its parameters, fields or values, and those of them that may be given by their place."""
    for module, (name, takes) in rows(page):
        is_signature = takes.strip().startswith("`(")
        words = list(filter(None, quoted(takes)[0][1:-1].split(", ") if is_signature else quoted(takes)))
        by_place = list(takewhile("*".__ne__, words)) if is_signature else []
        yield f"{module}.{quoted(name)[0]}", [word for word in words if word != "*"], by_place


def bare(word):
    return word.partition("=")[0].rstrip("?")


def in_python(page):
    for name, words, by_place in python_rows(page):
        yield name
        yield from (f"{name}: {bare(word)}" for word in words)
        yield from (f"{name}: {bare(word)} in place {place}" for place, word in enumerate(by_place, 1))


def required_in_python(page):
    return {
        name: {f"{name} needs {word}" for word in words if word.isidentifier()}
        for name, words, by_place in python_rows(page)
        if by_place or not all(map(str.isidentifier, words))  # or it is an enum
    }


def in_temporal(page):
    yield from quoted(page.partition("The search attributes are")[2].partition(".")[0])
    for _, (name, *handlers) in rows(page):
        yield (name := quoted(name)[0])
        for kind, cell in zip(("update", "query", "signal"), handlers, strict=True):
            yield from (f"{name}: {kind} {handler}" for handler in quoted(cell))


def in_schema(document, schema, path, within=()):
    """Keys and enum values by their paths, since a model may be renamed freely."""
    if not isinstance(schema, dict):
        return
    if (ref := schema.get("$ref")) and ref not in within:
        target = document
        for step in ref.split("/")[1:]:
            target = target[step]
        yield from in_schema(document, target, path, (*within, ref))
    for either in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ()), schema.get("items")):
        yield from in_schema(document, either, path, within)
    for value in (*schema.get("enum", ()), *([schema["const"]] if "const" in schema else ())):
        yield f"{path} = {value}"
    for key, inner in schema.get("properties", {}).items():
        yield f"{path}.{key}"
        yield from in_schema(document, inner, f"{path}.{key}", within)
    for inner in (schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()):
        yield from in_schema(document, inner, f"{path}.*", within)


def in_config(page):
    return in_schema(schema := json.loads(page), schema, "config")


def in_routes(page):
    document = json.loads(page)
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield (route := f"{method.upper()} {re.sub(r'{[^}]*}', '*', path)}")
            yield from (f"{route} {p['name']}" for p in operation.get("parameters", ()) if p["in"] != "path")
            for part, body in {"request": operation.get("requestBody", {}), **operation["responses"]}.items():
                for content in body.get("content", {}).values():
                    yield from in_schema(document, content.get("schema"), f"{route} {part}")


# Each page's reader, and one name that shows that it reads.
READERS = {
    "commands.md": (in_commands, "fleetmend release --mode observe"),
    "python.md": (in_python, "fleetmend.workflows.kit.disrupt: act in place 3"),
    "temporal.md": (in_temporal, "report-faulty-host: update approve"),
    "config.schema.json": (in_config, "config.pools.*.backup.policy = best_effort"),
    "openapi.json": (in_routes, "POST /v1/runs/*/reject request.keep_out"),
}


def expect_kept(then, now):
    gone = sorted(set(then) - set(now) - set(GIVEN_UP))
    assert not gone, "Put these back, or give their upgrade step and list them in GIVEN_UP:\n" + "\n".join(gone)


@pytest.mark.parametrize("page", READERS)
async def test_reference_of_the_release_still_holds(release, page):
    read, example = READERS[page]
    then = set(read((release / "docs/reference" / page).read_text(encoding="utf-8")))

    assert example in then
    expect_kept(then, read(await asyncio.to_thread(FILES[page])))


def test_no_call_of_the_release_needs_more(release):
    then = required_in_python((release / "docs/reference/python.md").read_text(encoding="utf-8"))
    now = required_in_python(FILES["python.md"]())

    assert then["fleetmend.FaultReport"] == {"fleetmend.FaultReport needs target"}
    assert {need for name in then for need in now.get(name, set()) - then[name]} - set(GIVEN_UP) == set()


def test_imports_in_the_docs_of_the_release_still_work(release):
    text = "\n".join(page.read_text(encoding="utf-8") for page in [release / "README.md", *release.glob("docs/*.md")])
    found = re.findall(r"(?m)^from (fleetmend\S*) import (.*)", text)
    then = {f"{module}.{name}" for module, names in found for name in names.split(", ")}

    def works(module, _, name):
        try:
            return hasattr(importlib.import_module(module), name)
        except ModuleNotFoundError:
            return False

    assert "fleetmend.simulator.nico.NicoSite" in then
    expect_kept(then, (name for name in then if works(*name.rpartition("."))))


def test_simulator_keeps_the_names_in_its_docs(release):
    command = [sys.executable, "-P", simulator_names.__file__]
    offered = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(release)}))
    pages = [page.read_text(encoding="utf-8") for page in release.glob("docs/*simulator.md")]
    code = re.findall(r"(?s)```.*?```|`[^`]+`", "\n".join([*pages, *offered["docstrings"]]))
    shown = set(re.findall(r"\w+", " ".join(code)))
    then = {path for path in offered["paths"] if shown.issuperset(re.findall(r"\w+", path))}

    assert {"Fleet.add_vm().reported_hosts", "Cluster.add_node().add_pod(finalizers)"} <= then
    expect_kept(then, simulator_names.surface()["paths"])


def test_what_was_given_up_has_its_upgrade_step():
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    steps = " ".join(re.findall(r"(?s)### Upgrade steps(.*?)(?=\n#|\Z)", changelog))

    assert {name: words for name, words in GIVEN_UP.items() if words not in steps} == {}
