import json
import re
import textwrap
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from fleetmend.config.loading import load_config
from fleetmend.config.pools import PoolSettings
from fleetmend.config.schema import config_schema
from fleetmend.config.settings import Config
from fleetmend.contracts.errors import ConfigError

ROOT = Path(__file__).parents[2]
SCHEMA = config_schema()


def complaints(keys):
    # Through JSON, where keys are text, as they are to an editor.
    return [error.message for error in Draft7Validator(SCHEMA).iter_errors(json.loads(json.dumps(keys)))]


def as_config(text):
    """None unless it is a config or a pool's keys. One unknown key does not hide a sample."""
    try:
        keys = yaml.safe_load(text)
    except yaml.YAMLError:
        return None  # a template, or several documents
    if not isinstance(keys, dict):
        return None
    if "config" in keys and isinstance(keys["config"], dict):  # the Helm chart's values
        return keys["config"]
    for model, config in ((Config, keys), (PoolSettings, {"pool_defaults": keys})):
        if 2 * len(keys.keys() & model.model_fields.keys()) > len(keys):
            return config
    return None


def samples():
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("deploy/**/*.md"))]:
        for place, block in enumerate(re.findall(r"```ya?ml\n(.*?)```", path.read_text(), re.DOTALL)):
            yield f"{path.relative_to(ROOT)}:{place}", as_config(textwrap.dedent(block))
    for path in sorted(ROOT.glob("deploy/**/*.y*ml")):
        yield str(path.relative_to(ROOT)), as_config(path.read_text())


def test_every_sample_in_the_docs_and_deployments_fits():
    found = {where: keys for where, keys in samples() if keys is not None}

    known = {"docs/reference/configuration.md:0", "docs/setup/backup-setup.md:0", "deploy/alerts/fleetmend.yaml"}
    assert known <= found.keys()
    assert {where: said for where, keys in found.items() if (said := complaints(keys))} == {}


def test_schema_is_valid_and_each_default_fits_its_own_key():
    Draft7Validator.check_schema(SCHEMA)
    for model in (SCHEMA, *SCHEMA["definitions"].values()):
        for key in model.get("properties", {}).values():
            if "default" in key:
                Draft7Validator({"allOf": [key], "definitions": SCHEMA["definitions"]}).validate(key["default"])


ACCEPTED = [
    "",
    "mode: Approve",
    "deadlines: {drain: 5m, approval: 1 Day, api: 1h30m, guest: 1.5 hours, start: PT5M}",
    "deadlines: {repair: 3w, partition: 2 Weeks}",
    "pool_defaults: {validation: {command: true}, kubernetes: {context: 1.5}}",
    "budget:\ndeadlines:\npools:\n",
    "budget: {disrupting: '3', windows: [{days: Saturday, start: '22:00', end: '6:00', timezone: Europe/Berlin}]}",
    "gateway: {listen: 8080, max_body: 32MiB}",
    "gateway: {max_body: 2048}",
    "temporal: {address: 'a:1', tls: true}",
    "pools: {1: {gce: {project: 123, zones: us-central1-a, names: 'a*'}, kubernetes: , no_drain: 'no'}}",
    "pool_defaults: {backup: {policy: best-effort, paths: /mnt/a}, xids: {79: restart, 48: {first: person}}}",
    "pool_defaults: {gce: {project: p}, stragglers: {prometheus: {url: 'http://a'}}}\n"
    "pools: {a: , b: {stragglers: {prometheus: {ca_file: /c}}}}",
    "pools: {a: {gce: {project: p}}}\nroutes: [{match: {xid: 79, a: [b, 1], c: true}, runbook: x, inputs: {any: 1}}]",
    "notify: [{webhook: 'https://a/b', events: needs-human}]",
]
REJECTED = [
    "mdoe: auto",
    "mode: automatic",
    "deadlines: {drain: 5}",
    "deadlines: {drain: 5 months}",
    "budget: {disrupting: -1}",
    "budget: {disrupting: many}",
    "budget: {windows: [{start: 22}]}",
    "gateway: {max_body: large}",
    "gateway: {callers: {a: {token: b}}}",
    "pools: {a: {gce: {project: p, zone: z}}}",
    "pools: {'a b': {gce: {project: p}}}",
    "pool_defaults: {kubernetes: {job: {imgae: a}}}",
    "pool_defaults: {xids: {seventy: restart}}",
    "pool_defaults: {xids: {79: {first: restart, then: report}}}",
    "pool_defaults: {slurm: {prefix: sudo -n}}",
    "pools: {a: {gce: {project: p}}}\nroutes: [{match: {a: b}}]",
    "notify: [{url: 'https://a/b'}]",
]


@pytest.mark.parametrize("text", ACCEPTED)
def test_what_the_loader_takes_the_schema_takes(text, tmp_path):
    (tmp_path / "config.yaml").write_text(text)

    load_config(tmp_path / "config.yaml")
    assert complaints(yaml.safe_load(text)) == []


@pytest.mark.parametrize("text", REJECTED)
def test_what_the_loader_refuses_the_schema_refuses(text, tmp_path):
    (tmp_path / "config.yaml").write_text(text)

    with pytest.raises(ConfigError):
        load_config(tmp_path / "config.yaml")
    assert complaints(yaml.safe_load(text))


def test_no_section_takes_an_unknown_key():
    sections = [model for model in (SCHEMA, *SCHEMA["definitions"].values()) if "properties" in model]

    assert all(section["additionalProperties"] is False for section in sections)
