"""A name means one thing, and what is named in one table is known to the others."""

import re
from collections import defaultdict
from pathlib import Path

from fleetmend.config.pools import SCHEDULERS, PoolSettings
from fleetmend.contracts.alerts import Source
from fleetmend.contracts.requests import PoolKind
from fleetmend.diagnosis.alerts.sources import SENDERS

ROOT = Path(__file__).parents[1]


def test_no_two_classes_of_the_product_share_a_name():
    homes = defaultdict(set)
    for folder in ("fleetmend", "activities", "workers", "workflows"):
        for path in (ROOT / folder).rglob("*.py"):
            if not path.is_relative_to(ROOT / "fleetmend/simulator"):
                for name in re.findall(r"^ *class (\w+)[(:]", path.read_text(), re.MULTILINE):
                    homes[name].add(path.resolve())

    assert "Request" in homes
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def test_every_alert_source_has_a_sender_or_is_a_scheduler():
    assert {*SENDERS, *SCHEDULERS} == set(Source)


def test_every_kind_of_pool_and_every_scheduler_is_a_key_of_a_pool():
    assert {*PoolKind, *SCHEDULERS} <= set(PoolSettings.model_fields)
