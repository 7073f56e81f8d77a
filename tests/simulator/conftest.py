from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from fleetmend.simulator import Fleet
from tests.simulator.support import SPEEDUP, Google


@pytest.fixture(autouse=True)
def _stay_on_loopback(monkeypatch: pytest.MonkeyPatch) -> None:
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"):
        monkeypatch.setenv(name, "127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def fleet(tmp_path: Path) -> Iterator[Fleet]:
    with Fleet(tmp_path / "fleet", speedup=SPEEDUP) as fleet:
        yield fleet


@pytest.fixture
def google(fleet: Fleet) -> Iterator[Google]:
    with closing(Google(fleet)) as google:
        yield google
