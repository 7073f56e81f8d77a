"""Why we read FLEETMEND_… variables ourselves. Each test says what pydantic-settings 2.16 made of the same."""

import pytest

from fleetmend.config.loading import load_config
from fleetmend.contracts.errors import ConfigError


@pytest.fixture
def file(tmp_path):
    (tmp_path / "fleetmend.yaml").write_text("mode: auto\npools: {site-a: {gce: {project: p, zones: [z]}}}")
    return tmp_path / "fleetmend.yaml"


@pytest.mark.parametrize(("variable", "meant"), [("MDOE", "mode"), ("TEMPORL__ADDRESS", "temporal")])
def test_misspelt_variable_is_refused(file, monkeypatch, variable, meant):
    """pydantic-settings passes over it: the worker would go on in `auto`, or on another Temporal."""
    monkeypatch.setenv(f"FLEETMEND_{variable}", "observe")

    with pytest.raises(ConfigError, match=f"FLEETMEND_{variable}: .*did you mean {meant}"):
        load_config(file)


def test_variable_reaches_a_pool_whose_name_has_a_hyphen(file, monkeypatch):
    """pydantic-settings makes a second pool, `site_a`, and leaves `site-a` as it was."""
    monkeypatch.setenv("FLEETMEND_POOLS__SITE_A__MODE", "observe")

    assert {name: pool.mode for name, pool in load_config(file).pools.items()} == {"site-a": "observe"}


def test_bad_value_names_its_variable_and_its_key(file, monkeypatch):
    """pydantic-settings says only: error parsing value for field "pools"."""
    monkeypatch.setenv("FLEETMEND_POOLS__SITE_A__GCE__ZONES", "a,b")

    with pytest.raises(ConfigError, match=r"FLEETMEND_POOLS__SITE_A__GCE__ZONES: pools\.site-a\.gce\.zones"):
        load_config(file)
