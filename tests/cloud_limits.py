"""Every Temporal server that a test starts, in whichever process, has Temporal Cloud's limits."""

import os
import shlex

import pytest

from fleetmend.workers.embedded.binary import BINARY_VARIABLE, find_temporal

# Its limits on payloads, histories, signals and pending work are the server's own defaults.
LIMITS = {"limit.memoSize.error": 40_960}
# No test cuts the power, and waiting for the disk costs a tenth of the server's time.
QUICKER = "--sqlite-pragma synchronous=OFF --sqlite-pragma cache_size=-100000"


def limited_temporal(folder):
    """Puts a `temporal` in `folder`, and returns a PATH that finds it."""
    real = shlex.quote(str(find_temporal()))
    flags = " ".join(f"--dynamic-config-value {key}={value}" for key, value in LIMITS.items())
    script = folder / "temporal"
    script.write_text(f'#!/bin/sh\n[ "$2" = start-dev ] && exec {real} "$@" {flags} {QUICKER}\nexec {real} "$@"\n')
    script.chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture(scope="session", autouse=True)
def cloud_limits(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", limited_temporal(tmp_path_factory.mktemp("limited")))
        patch.delenv(BINARY_VARIABLE, raising=False)
        yield
