import re
from datetime import timedelta
from pathlib import Path

import pytest

from fleetmend import ConfigError
from fleetmend.config.loading import load_config
from fleetmend.config.policy import policy_for
from fleetmend.config.pools import BackupSettings, PoolSettings
from fleetmend.config.settings import Config

MANUAL = (Path(__file__).parents[2] / "docs/reference/configuration.md").read_text()
SAMPLE = re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "fleetmend.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(path)

    return load


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        SAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        SAMPLE.replace("approve", "Approve").replace("[us-central1-a]", "us-central1-a").encode(),
        (SAMPLE + "deadlines:\n  # approval: 1h\n").encode(),
    ],
)
def test_config_as_people_save_it_reads_like_a_clean_one(load, saved):
    assert load(saved) == load(SAMPLE)
    assert load(saved).pools["train"].gce.zones == ("us-central1-a",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("mdoe: auto", "unknown key mdoe (did you mean mode?)"),
        (SAMPLE.replace("destination", "destinaton"), "pools.train.backup.destinaton (did you mean destination?)"),
        (SAMPLE.replace("key_file", "keyfile"), "did you mean key_file?"),
        ("mode: observe\nmode: auto", "line 2: mode is set twice"),
        (SAMPLE.replace("zones: [us-central1-a]", "names: "), "pools.train.gce.names has no value"),
        (SAMPLE + "    mode:", "pools.train.mode has no value"),
        ("budget: {windows: [{start: 22}]}", "a time of day, like 22:00"),
        ("budget: {windows: [{timezone: Mars/Base}]}", "budget.windows.0.timezone"),
        (SAMPLE + "    slurm:", "kubernetes or slurm, not both"),
        (SAMPLE.replace("dcgmi diag -r 2", ""), "validation.command has no value"),
        ("mode: yes", "is not one of observe, approve, auto"),
        ("pools:\n\ttrain: {}", "not tabs"),
        ("- mode", "expected keys and values"),
        ("pools: {train: {}}", "pools.train.gce.project is missing"),
        ("pools:\n  train:", "pools.train"),
        ("deadlines: {approval: 24}", "write it with a unit"),
        (SAMPLE + "speedup: 60", "pool train uses real Google credentials"),
        (b"# caf\xe9\nmode: auto", "UTF-8"),
    ],
)
def test_mistake_is_named(load, content, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load(content)


def test_variables_outrank_the_file(load, monkeypatch):
    monkeypatch.setenv("FLEETMEND_MODE", "observe")
    monkeypatch.setenv("FLEETMEND_POOLS__SITE_A__GCE__ZONES", '["a", "b"]')
    monkeypatch.setenv("FLEETMEND_POOLS__SITE_A__BACKUP__SSH__HOST", "{name}.internal")

    config = load(SAMPLE.replace("train:", "site-a:"))

    pool = config.pools["site-a"]
    assert (config.mode, pool.gce.zones, pool.backup.ssh.host) == ("observe", ("a", "b"), "{name}.internal")
    assert pool.backup.ssh.user == "ops"


def test_pool_inherits_defaults_and_can_only_lower_the_mode(load):
    config = load(
        "mode: approve\npool_defaults: {gce: {project: p}}\npools: {a: {mode: auto}, b: {mode: observe, site: s}}"
    )

    a, b = (policy_for(config, name, "fleetmend") for name in "ab")
    assert (a.mode, a.task_queue, b.mode, b.task_queue) == ("approve", "fleetmend.default", "observe", "fleetmend.s")


def test_speedup_divides_waits_but_not_what_the_network_needs(load):
    config = load("speedup: 30000\npools: {a: {gce: {project: p, credentials: anonymous}}}\ndeadlines: {start: 1d 1h}")

    waits = policy_for(config, "a", "fleetmend").waits
    assert (waits.repair, waits.start) == (timedelta(days=21) / 30000, timedelta(seconds=3))
    assert (waits.request, waits.send_settling) == (timedelta(seconds=20), timedelta(seconds=45))


def test_policy_holds_no_endpoint_or_key(load):
    text = policy_for(load(SAMPLE), "train", "fleetmend").model_dump_json()

    assert "id_ed25519" not in text
    assert "temporal:7233" not in text


def test_manual_names_every_key():
    def keys(model):
        for name, field in model.model_fields.items():
            yield name
            if hasattr(field.annotation, "model_fields") and name not in ("ssh", "alerts", "gateway", "stragglers"):
                yield from keys(field.annotation)

    assert [key for key in [*keys(Config), *keys(PoolSettings)] if not re.search(rf"[`.]{key}[`.]", MANUAL)] == []


@pytest.mark.parametrize(
    ("typed", "meant"), [("*/cache/", "*/cache"), (" /mnt//localssd/tmp ", "/mnt/localssd/tmp"), ("*.tmp", "*.tmp")]
)
def test_pattern_to_exclude_is_taken_as_people_type_it(typed, meant):
    assert BackupSettings(exclude=typed).exclude == (meant,)


@pytest.mark.parametrize(("typed", "advice"), [("cache", r"\*/cache"), ("./tmp/", r"\*/tmp"), ("/*", "policy to skip")])
def test_pattern_that_could_mean_too_much_is_refused_with_what_to_write(typed, advice):
    with pytest.raises(ValueError, match=advice):
        BackupSettings(exclude=[typed])
