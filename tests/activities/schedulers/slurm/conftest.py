import pytest

from tests.activities.schedulers.slurm.support import scheduler_for
from tests.activities.schedulers.slurm.toolkit import toolkit
from tests.slurm_fixtures import slurm, slurm_daemons

__all__ = ["slurm", "slurm_daemons", "toolkit"]


@pytest.fixture
def scheduler(slurm):
    return scheduler_for(slurm)
