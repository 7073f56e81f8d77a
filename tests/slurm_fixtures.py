"""A real Slurm controller, started afresh for each test."""

import os

import pytest

from fleetmend.simulator.slurm.controller import Slurm
from fleetmend.simulator.slurm.daemons import why_no_slurm, with_munge


@pytest.fixture(scope="session")
def slurm_daemons():
    if why := why_no_slurm():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)
    with with_munge() as daemons:
        yield daemons


@pytest.fixture
def slurm(slurm_daemons):
    slurm = Slurm(slurm_daemons)
    try:
        slurm.start()
        yield slurm
    finally:
        slurm.stop()
