import pytest

from fleetmend.simulator.nico import NicoSite
from tests.cli.conftest import shell as shell

pytestmark = pytest.mark.slow


def test_run_with_no_config_is_not_joined_from_another_sites_settings(shell, site, tmp_path):
    shell.environment |= site.cli_environment()
    assert shell.run("run", "diagnose-nico", "--detach").code == 0

    with NicoSite(tmp_path / "other") as other:
        shell.environment |= other.cli_environment()
        second = shell.run("run", "diagnose-nico")

    assert (second.code, f"is open for the site at {site.address}" in second.err) == (2, True)
