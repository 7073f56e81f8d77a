"""NICo's metrics page and its REST release route."""

import time
from datetime import UTC, datetime

import pytest

from fleetmend.activities.errors import Denied, OutcomeUnknown, Permanent, Transient
from fleetmend.activities.providers.nico.client import Nico
from fleetmend.activities.providers.nico.metrics import Sample
from fleetmend.config.nico import NicoSettings
from fleetmend.simulator.nico import NicoSite
from tests.activities.providers.nico.scripted import INSTANCE, failure, scripted_http, soon

ROUTE = f"/v2/org/acme/nico/instance/{INSTANCE}"
PAGE = """\
# TYPE carbide_gpus_total_count gauge
carbide_gpus_total_count{fresh="false"} 99
carbide_gpus_total_count{fresh="true"} 8
nico_gpus_total_count{fresh="true"} 8
nico_ib_monitor_fabric_error_count{fabric="default",error="no \\"route\\"\\nto UFM"} 1
carbide_gpus_usable_count{fresh="false"} 4
carbide_gpus_in_use_count{fresh="true"} NaN
process_open_fds 12
"""


@pytest.fixture
def web():
    with scripted_http() as server:
        yield server


@pytest.fixture
def token(tmp_path):
    (tmp_path / "token").write_text("\N{BYTE ORDER MARK}hunter2\n")
    return tmp_path / "token"


@pytest.fixture
def client(web, token):
    rest = {"url": web.url, "org": "acme", "token_file": token}
    return Nico(NicoSettings(address=web.url, metrics=f"{web.url}/metrics", rest=rest))


async def test_a_series_counts_once_under_either_prefix_and_only_when_fresh(web, client):
    web.pages["/metrics"] = (200, PAGE)

    assert await client.metrics() == [
        Sample("gpus_total_count", {}, 8),
        Sample("ib_monitor_fabric_error_count", {"fabric": "default", "error": 'no "route" to UFM'}, 1),
    ]


async def test_a_pool_without_metrics_has_none():
    assert await Nico(NicoSettings()).metrics() is None


@pytest.mark.parametrize("page", [(404, ""), (None, ""), (200, "<html>"), (200, 'carbide_x{a="b'), (200, "nico_x y")])
async def test_a_page_that_is_not_nicos_metrics_is_an_error(web, client, page):
    web.pages["/metrics"] = page

    await failure(client.metrics(), Transient, "metrics_unreachable")


async def test_a_release_goes_by_rest_with_the_token_that_is_in_the_file_now(web, client, token):
    web.pages[ROUTE] = (202, "")

    await client.release(INSTANCE, soon())
    token.write_text("rotated")
    await client.release(INSTANCE, soon())

    assert client.releases_by_rest
    assert web.heard == [("DELETE", ROUTE, "Bearer hunter2"), ("DELETE", ROUTE, "Bearer rotated")]


@pytest.mark.parametrize(
    ("status", "kind", "reason"),
    [
        (401, Denied, "permission_denied"),
        (404, Permanent, "unknown_to_rest"),
        (400, Permanent, "nico_refused"),
        (429, Transient, "nico_error"),
        (200, OutcomeUnknown, "nico_error"),
        (500, OutcomeUnknown, "nico_error"),
        (None, OutcomeUnknown, "nico_unreachable"),
    ],
)
async def test_a_failed_release_is_sent_once_and_its_error_hides_the_token(web, client, status, kind, reason):
    web.pages[ROUTE] = (status, {"message": "cannot use hunter2"})

    error = await failure(client.release(INSTANCE, soon()), kind, reason)

    assert "hunter2" not in error.message
    assert len(web.heard) == 1


async def test_a_release_that_is_late_or_has_no_usable_token_is_not_sent(web, client, token):
    await failure(client.release(INSTANCE, datetime.now(UTC)), Transient, "send_late")
    token.write_text("two\nlines")
    await failure(client.release(INSTANCE, soon()), Denied, "bad_credentials")
    token.unlink()
    await failure(client.release(INSTANCE, soon()), Denied, "no_credentials")

    assert web.heard == []


async def test_a_release_that_cannot_connect_certainly_had_no_effect(web, client):
    web.shutdown()
    web.server_close()

    await failure(client.release(INSTANCE, soon()), Transient, "nico_unreachable")


async def test_a_release_outwaits_the_deadline_of_other_calls_and_goes_by_the_sites_api_name(tmp_path):
    with NicoSite(tmp_path / "site", rest=True) as site:
        instance, keys = site.assign(site.add_host()), site.pool_config()["nico"]
        site.world.api_name = "forge"
        error = await failure(Nico(NicoSettings(**keys)).release(instance.id, soon()), Permanent, "wrong_api_name")
        assert ("nico.rest.api_name" in error.message, instance.released) == (True, False)
        keys["rest"]["api_name"] = "forge"
        site.on_request("rest.release", lambda: time.sleep(0.4))

        await Nico(NicoSettings(**keys), timeout=0.1).release(instance.id, soon())

        assert instance.released
