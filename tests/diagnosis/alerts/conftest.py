import pytest

from tests.cli.conftest import shell as shell
from tests.diagnosis.alerts.monitoring import Monitoring


@pytest.fixture
def monitoring(tmp_path):
    with Monitoring(tmp_path / "monitoring") as monitoring:
        yield monitoring
