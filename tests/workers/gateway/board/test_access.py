from pathlib import Path

import pytest

from fleetmend.workers.gateway import caller_secrets
from tests.drill import eventually
from tests.workers.gateway.board.support import HTML, board_with, hidden_fields, sign_in
from tests.workers.gateway.support import bearer, refusal

pytestmark = pytest.mark.slow

PROXY = {"header": "X-Forwarded-Email", "operators": "on-call@example.com", "viewers": "*@example.com"}


async def status(http, **headers):
    return (await http.get("/", headers=HTML | headers)).status_code


async def test_only_a_viewers_or_operators_token_signs_in_and_only_to_the_board(http):
    asked = await http.get("/", headers=HTML)
    assert (asked.status_code, "WWW-Authenticate" in asked.headers) == (401, False)
    assert all(f"{rule} 'none'" in asked.headers["Content-Security-Policy"] for rule in ("default-src", "ancestors"))
    assert [(await sign_in(http, caller)).status_code for caller in ("wrong", "", "am")] == [401, 401, 403]
    assert (await sign_in(http, "alice", csrf="")).status_code == 403
    assert await status(http) == 401

    signed = await sign_in(http, "alice", run="//other.example")

    assert signed.headers["Location"] == "./runs/%2F%2Fother.example"
    assert all(flag in signed.headers["Set-Cookie"] for flag in ("HttpOnly", "SameSite=lax", "Max-Age=43200"))
    assert (await status(http), (await http.get("/v1/runs")).status_code) == (200, 401)
    assert (await http.get("/runs/absent", headers=HTML)).status_code == 404
    assert (await http.get("/runs/absent?execution=x", headers=HTML)).status_code == 422


async def test_cookies_are_secure_under_https(open_gateway, callers):
    http = await open_gateway(callers=callers, public_url="https://fleetmend.example")
    asked = await http.get("/", headers=HTML)
    seed = {"Cookie": asked.headers["Set-Cookie"].partition(";")[0]}

    signed = await http.post("/sign-in", data=hidden_fields(asked) | {"token": "alice-token"}, headers=seed)

    assert signed.headers["Set-Cookie"].startswith("__Host-fleetmend-session=")
    assert "; Secure" in signed.headers["Set-Cookie"]


async def test_session_works_on_a_replica_until_it_expires_or_its_token_is_rotated(
    http, open_gateway, callers, monkeypatch
):
    monkeypatch.setattr(caller_secrets, "_FRESH_SECONDS", 0)
    await sign_in(http, "alice")
    replica, brief = await open_gateway(callers=callers), await open_gateway(callers=callers, session_lasts="1s")
    replica.cookies = http.cookies
    assert await status(replica) == 200
    assert await status(brief, **bearer(http.cookies["fleetmend-session"])) == 401

    # Sent by hand, since the client would drop it on time.
    copied = (await sign_in(brief, "alice")).headers["Set-Cookie"].partition(";")[0]

    async def expired():
        return await status(brief, Cookie=copied) == 401

    await eventually(expired)
    Path(callers["alice"]["token_file"]).write_text("a new token")  # noqa: ASYNC240
    assert (await status(http), await status(replica)) == (401, 401)


async def test_answer_needs_an_operator_the_forms_token_and_the_open_gate(drill, http, open_gateway, callers, ask):
    run_id, viewer = await ask("gpu-1"), await open_gateway(callers=callers)
    path = f"/runs/{run_id}"
    await sign_in(http, "alice")
    await sign_in(viewer, "watcher")
    form = hidden_fields(await http.get(path, headers=HTML)) | {"answer": "reject", "keep_out": "on", "by": "bob"}
    viewers = hidden_fields(await viewer.get(path, headers=HTML))

    assert "Approve" not in await board_with(viewer, "Silence is a no")
    assert refusal(await viewer.post(path, data=form | viewers)) == (403, "forbidden")
    assert refusal(await http.post(path, data=form | viewers)) == (403, "bad_csrf_token")
    assert refusal(await http.post(path, data=form, headers={"Sec-Fetch-Site": "cross-site"})) == (403, "cross_site")
    assert refusal(await http.post(path, data=form | {"gate": ""})) == (422, "bad_input")
    assert refusal(await http.post(path, data=form | {"gate": "older"})) == (409, "not_accepted")

    del form["keep_out"]
    assert (await http.post(path, data=form, headers=HTML)).headers["Location"] == f"..{path}"
    result = await drill.result(run_id)
    assert (result.details["approvals"][0]["by"], result.node_state) == ("alice", "returned")


async def test_proxy_names_the_approver(drill, open_gateway, callers, ask):
    path = f"/runs/{await ask('gpu-1')}"
    http = await open_gateway(callers=callers, proxy=PROXY | {"peers": "127.0.0.0/8"})
    http.headers["X-Forwarded-Email"] = "On-Call@example.com"

    form = hidden_fields(await http.get(path, headers=HTML | {"X-Forwarded-For": "192.0.2.9"}))
    answer = (await http.post(path, data=form | {"answer": "reject"})).json()

    assert (answer["by"], answer["verified"]) == ("On-Call@example.com", True)
    assert (await http.get("/v1/runs")).status_code == 401
    assert await status(http, Host="rebound.example") == 403


@pytest.mark.parametrize(
    ("peer", "name", "expected"),
    [
        ("127.0.0.1", "guest@example.com", 200),
        ("127.0.0.1", "guest@other.example", 403),
        ("127.0.0.1", "guest@other.example, on-call@example.com", 403),
        ("192.0.2.1", "on-call@example.com", 401),
    ],
)
async def test_proxy_is_believed_only_from_its_own_address(open_gateway, callers, peer, name, expected):
    http = await open_gateway(callers=callers, proxy=PROXY | {"peers": [peer]})
    http.headers.update({"X-Forwarded-Email": name, "X-Forwarded-For": peer})

    assert await status(http) == expected
    assert (await http.post("/runs/x", data={"answer": "approve"})).json()["error"] in ("forbidden", "signed_out")
