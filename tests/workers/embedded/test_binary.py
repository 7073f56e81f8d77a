"""Where the binary comes from. A stand-in replaces the downloading child, so nothing is downloaded."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path

import pytest

from fleetmend.workers.embedded import fetch
from fleetmend.workers.embedded.binary import BINARY_VARIABLE, find_temporal
from fleetmend.workers.embedded.errors import EmbeddedError
from tests.workers.embedded.processes import write_script

Downloader = Callable[[str], None]
DOWNLOAD = "binary.parent.mkdir(parents=True); binary.write_text(route); binary.chmod(0o755)"


@pytest.fixture(autouse=True)
def downloader(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Downloader:
    """An empty PATH and cache, and a function that sets what the downloading child does."""
    child = tmp_path / "child.py"
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv(BINARY_VARIABLE, raising=False)
    monkeypatch.setattr(fetch, "__file__", str(child))

    def set_program(program: str) -> None:
        start = "import os, pathlib, sys; route, binary = sys.argv[1], pathlib.Path(sys.argv[3])"
        child.write_text(f"{start}\n{program}")

    return set_program


def test_the_setting_comes_before_the_path_and_the_path_before_the_cache(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    cached = write_script(tmp_path / "cache/fleetmend/temporal/bin/temporal", "")
    assert find_temporal() == cached
    on_path = write_script(tmp_path / "bin/temporal", "")
    assert find_temporal() == on_path
    monkeypatch.setenv(BINARY_VARIABLE, str(write_script(tmp_path / "variable", "")))
    assert find_temporal() == tmp_path / "variable"
    assert find_temporal(write_script(tmp_path / "explicit", "")) == tmp_path / "explicit"


def test_a_wrong_setting_is_an_error_and_not_a_download(tmp_path: Path) -> None:
    with pytest.raises(EmbeddedError, match="missing is not an executable file"):
        find_temporal(tmp_path / "missing")


async def test_fetching_at_once_downloads_once(tmp_path: Path, downloader: Downloader) -> None:
    downloader(f"{DOWNLOAD}\nwith open({str(tmp_path / 'downloads')!r}, 'a') as log: print(route, file=log)")

    found = await asyncio.gather(*(asyncio.to_thread(find_temporal) for _ in range(4)))

    assert len(set(found)) == 1
    assert (tmp_path / "downloads").read_text() == "conda-forge\n"


def test_what_a_killed_fetch_left_is_never_used(tmp_path: Path, downloader: Downloader) -> None:
    write_script(tmp_path / "cache/fleetmend/fetching/prefix/bin/temporal", "half")
    downloader(f"{DOWNLOAD}\nif route == 'conda-forge': os.kill(os.getpid(), 9)")

    assert find_temporal().read_text() == "temporal.io"
    assert sorted(os.listdir(tmp_path / "cache/fleetmend")) == ["fetch.lock", "temporal"]


def test_when_no_route_works_the_error_gives_each_cause(downloader: Downloader) -> None:
    downloader("sys.exit(f'no way to {route}')")

    with pytest.raises(EmbeddedError, match=r"no way to conda-forge\n.*no way to temporal\.io\nNext: "):
        find_temporal()


def test_a_cache_that_cannot_be_made_names_the_setting(tmp_path: Path) -> None:
    (tmp_path / "cache").touch()

    with pytest.raises(EmbeddedError, match="Set XDG_CACHE_HOME"):
        find_temporal()
