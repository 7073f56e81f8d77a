import pytest

from fleetmend.simulator.nico import NicoSite


@pytest.fixture
def site(tmp_path):
    with NicoSite(tmp_path / "site", nmxm=True, rest=True) as site:
        site.add_domain(2)
        yield site


async def test_site_in_order_is_only_read_and_its_writes_stay_unchecked(doctor, site):
    report = await doctor(site.pool_config(), mode="auto")

    assert report.of_pools("ok") == ["nico", "nico.nvlink", "nico.metrics", "nico.nmxm", "nico.rest"]
    assert report.of_pools("unchecked") == ["nico.act"]
    assert site.writes() == []


@pytest.mark.parametrize("certificate", ["expired", "non_admin", "untrusted"])
async def test_unfit_certificate_fails(doctor, site, certificate):
    assert (await doctor(site.pool_config(certificate))).of_pools("failed") == ["nico"]


async def test_bad_secrets_fail_and_are_not_shown(doctor, site):
    site.nmxm_password_file.write_text("hunter2")
    site.rest_token_file.write_text("hunter2\nhunter3")

    report = await doctor(site.pool_config(), mode="auto")

    assert report.of_pools("failed") == ["nico.nmxm", "nico.rest"]
    assert "hunter" not in str(report.checks)


async def test_rest_api_under_another_name_fails_until_it_is_named(doctor, site):
    site.world.api_name, pool = "carbide", site.pool_config()
    report = await doctor(pool, mode="auto")
    assert (report.of_pools("failed"), "nico.rest.api_name" in str(report.checks)) == (["nico.rest"], True)

    pool["nico"]["rest"]["api_name"] = "carbide"

    assert (await doctor(pool, mode="auto")).of_pools("failed") == []


async def test_site_that_denies_health_reports_fails(doctor, site):
    site.fail("ListMachineHealthReports", "PERMISSION_DENIED", times=None)

    assert (await doctor(site.pool_config())).of_pools("failed") == ["nico"]
