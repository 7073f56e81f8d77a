import hmac
import json
import logging
import time

import pytest

from fleetmend.workers.gateway import access_tokens
from tests.drill import eventually
from tests.workers.gateway.support import (
    ALERTS,
    TOKENS,
    bearer,
    group,
    half_sent,
    health_event,
    incident,
    refusal,
    status_line,
)

pytestmark = pytest.mark.slow

GRANT = {"grant_type": "client_credentials", "scope": "events"}
# Who may, and what they get for an empty body or an unknown run.
DOORS = [
    ("POST", ALERTS, {"am", "alice"}, 400),
    ("GET", "/v1/alerts", {"watcher", "alice"}, 200),
    ("GET", "/v1/runs", {"watcher", "alice"}, 200),
    ("GET", "/v1/runs/x", {"watcher", "alice"}, 404),
    ("GET", "/runs/x", {"watcher", "alice"}, 404),
    ("POST", "/v1/runs", {"alice"}, 400),
    *(("POST", f"/v1/runs/x/{verb}", {"alice"}, 404) for verb in ("approve", "reject", "cancel")),
    ("GET", "/metrics", set(TOKENS), 200),
    ("GET", "/openapi.json", set(TOKENS), 200),
]


async def test_each_role_opens_only_its_own_doors(http):
    for method, path, allowed, status in DOORS:
        for caller in TOKENS:
            reply = await http.request(method, path, headers=bearer(caller))
            assert reply.status_code == (status if caller in allowed else 403), (path, caller)
        for headers in ({}, bearer("wrong")):
            reply = await http.request(method, path, headers=headers)
            assert refusal(reply) == (401, "unauthenticated")
            assert reply.headers["WWW-Authenticate"].startswith("Basic realm=")
    assert [(await http.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 200]


async def test_garbled_credentials_are_only_wrong(http):
    for garbled in (b"Bearer", b"Bearer \xff\xfe", b"Bearer e30.e30.", b"Bearer a.b.c", b"Basic ?", b"Basic YQ", b"x"):
        assert (await http.get("/v1/runs", headers={"Authorization": garbled})).status_code == 401, garbled


async def test_wrong_token_is_refused_before_the_body_is_sent(http):
    async with half_sent(http.base_url, "Authorization: Bearer wrong", "Content-Length: 1000000") as (reader, _):
        assert await status_line(reader) == 401


async def test_basic_takes_the_token_as_the_password(http):
    assert (await http.get("/v1/runs", auth=("anyone", TOKENS["watcher"]))).status_code == 200
    assert (await http.get("/v1/runs", auth=(TOKENS["watcher"], ""))).status_code == 401


async def test_token_in_the_query_works_for_cloud_monitoring_alone_and_is_never_logged(http, caplog):
    caplog.set_level(logging.DEBUG, "fleetmend")
    caplog.set_level(logging.DEBUG, "uvicorn")
    path, token = "/v1/alerts/cloud-monitoring", TOKENS["am"]

    pasted = await http.post(f"{path}?auth_token={token}", json=incident())
    encoded = await http.post(path, params={"auth_token": token}, json=incident())
    wrong = await http.post(f"{path}?auth_token={token}x", json=incident())
    elsewhere = await http.post(f"{ALERTS}?auth_token={token}", json=group())
    mistyped = await http.post(f"{path}&auth_token={token}", json=incident())

    replies = [pasted, encoded, wrong, elsewhere, mistyped]
    assert [reply.status_code for reply in replies] == [200, 200, 401, 401, 404]
    assert [record.fields.get("caller") for record in caplog.records if hasattr(record, "fields")][:2] == ["am", "am"]
    assert "token/1" not in str([vars(record) for record in caplog.records]) + str([r.text for r in replies])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_token_saved_on_windows_works(open_gateway, callers, tmp_path, encoding):
    (tmp_path / "alice").write_bytes(" new-token\r\n".encode(encoding))

    http = await open_gateway(callers=callers)

    assert (await http.get("/v1/runs", headers=bearer("new-token"))).status_code == 200


async def test_rotated_or_deleted_token_stops_working_without_a_restart(http, tmp_path):
    granted = await http.post("/oauth/token", data=GRANT, auth=("alice", TOKENS["alice"]))

    async def gets_in(token):
        return (await http.get("/v1/runs", headers=bearer(token))).status_code == 200

    (tmp_path / "watcher").unlink()
    (tmp_path / "alice").write_text("rotated")

    await eventually(lambda: gets_in("rotated"))
    assert [await gets_in(old) for old in ("alice", "watcher", granted.json()["access_token"])] == [False] * 3


async def test_nvsentinels_access_token_from_one_gateway_works_on_another(http, open_gateway, callers):
    granted = (await http.post("/oauth/token", data=GRANT, auth=("am", TOKENS["am"]))).json()
    other = await open_gateway(callers=callers)
    headers = bearer(granted["access_token"]) | {"Content-Type": "application/cloudevents+json"}

    assert granted["expires_in"] > 60
    assert (await other.post("/v1/alerts/nvsentinel", json=health_event(), headers=headers)).status_code == 200
    assert (await other.get("/v1/runs", headers=headers)).status_code == 403


async def test_access_token_needs_the_right_client_and_does_not_last(http, monkeypatch):
    async def ask(client, secret, **form):
        return await http.post("/oauth/token", data=GRANT | {"client_id": client, "client_secret": secret} | form)

    token = (await ask("am", TOKENS["am"])).json()["access_token"]
    assert (await http.post("/oauth/token", data=GRANT, auth=("am", "am%2Btoken%2F1%3D"))).status_code == 200
    for client, secret in (("am", "wrong"), ("alice", TOKENS["am"]), ("am", token), ("", "")):
        assert refusal(await ask(client, secret)) == (401, "invalid_client")
    assert refusal(await ask("am", TOKENS["am"], grant_type="password")) == (400, "unsupported_grant_type")

    promoted = access_tokens.issue("alice", TOKENS["am"].encode())
    assert (await http.get("/v1/runs", headers=bearer(promoted))).status_code == 401
    monkeypatch.setattr(access_tokens, "LIFETIME_SECONDS", -1)
    expired = (await ask("am", TOKENS["am"])).json()["access_token"]
    assert "expired" in (await http.get("/metrics", headers=bearer(expired))).json()["message"]


@pytest.fixture
def signing(open_gateway, tmp_path):
    (tmp_path / "secret").write_text("shared secret\n")
    return lambda **keys: open_gateway(callers={"grafana": {"hmac": {"secret_file": tmp_path / "secret"} | keys}})


def signature(text):
    return hmac.new(b"shared secret", text.encode(), "sha256").hexdigest()


async def test_grafanas_signature_vouches_for_its_own_body_and_route(signing):
    http, body = await signing(), json.dumps(group("gpu-1"))
    signed = {"X-Grafana-Alerting-Signature": signature(body)}

    assert (await http.post("/v1/alerts/grafana", content=body, headers=signed)).status_code == 200
    assert (await http.post("/v1/alerts/grafana", content="{" + body, headers=signed)).status_code == 401
    assert (await http.post("/v1/alerts/grafana", content=body)).status_code == 401
    assert (await http.post("/v1/alerts/grafana", content=body, headers=bearer("shared secret"))).status_code == 401
    assert (await http.post(ALERTS, content=body, headers=signed)).status_code == 401


async def test_signed_delivery_cannot_be_replayed_later(signing):
    http, body = await signing(header="X-Signed", timestamp_header="X-At"), json.dumps(group("gpu-1"))
    now = int(time.time())

    async def post(signed_at, claimed):
        headers = {"X-Signed": signature(f"{signed_at}:{body}"), "X-At": str(claimed)}
        return (await http.post("/v1/alerts/grafana", content=body, headers=headers)).status_code

    assert await post(now, now) == 200
    assert [await post(now - 900, now - 900), await post(now - 900, now), await post("", "")] == [401] * 3


async def test_without_callers_everything_is_allowed_but_not_under_a_foreign_name(open_gateway):
    http = await open_gateway(public_url="https://fleetmend.example/")

    for host in ("localhost:8080", "[::1]:8080", "Fleetmend.example"):
        assert (await http.get("/v1/runs", headers={"Host": host})).status_code == 200
    for host in ("rebound.example", "127.0.0.1.rebound.example", "[::1"):
        assert refusal(await http.get("/v1/runs", headers={"Host": host})) == (403, "foreign_host")
    assert (await http.post("/oauth/token", data=GRANT)).json()["access_token"]


async def test_another_sites_page_cannot_post_with_a_remembered_password(http):
    login, own = ("alice", TOKENS["alice"]), str(http.base_url).rstrip("/")

    for foreign in ({"Sec-Fetch-Site": "same-site"}, {"Origin": "https://other.example"}, {"Origin": "null"}):
        assert refusal(await http.post("/v1/runs/x/approve", auth=login, headers=foreign)) == (403, "cross_site")
        assert (await http.get("/v1/runs", auth=login, headers=foreign)).status_code == 200
    for ours in ({"Sec-Fetch-Site": "same-origin"}, {"Origin": own}):
        assert (await http.post("/v1/runs/x/approve", auth=login, headers=ours)).status_code == 404
