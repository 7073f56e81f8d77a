import pytest

from fleetmend.config.settings import Config
from fleetmend.workers.doctor.examination import examine
from tests.cli.conftest import shell as shell


class Report:
    def __init__(self, checks):
        self.checks = checks
        assert all(check.fix for check in checks if check.status in ("failed", "warning"))
        assert not [check for check in checks if "The check broke" in check.summary]

    def __getitem__(self, name):
        (found,) = self.all(name)
        return found

    def all(self, name):
        return [check for check in self.checks if check.name == name]

    def statuses(self, prefix):
        return {check.name: check.status for check in self.checks if check.name.startswith(prefix)}

    def of_pools(self, status):
        return [check.name for check in self.checks if check.pool and check.status == status]


@pytest.fixture
def doctor(tmp_path):
    async def doctor(pool=None, *, options=None, **keys):
        """With no `temporal`, no server exists."""
        pools = {"pools": {"sim": pool}} if pool else {}
        config = Config.model_validate({"state_dir": tmp_path / "state"} | pools | keys)
        return Report(await examine(config, **options or {}))

    return doctor
