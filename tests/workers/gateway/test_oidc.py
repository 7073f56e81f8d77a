import http.server
import json
import threading
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

from fleetmend.workers.gateway import oidc
from tests.workers.gateway.support import bearer, push, refusal

pytestmark = pytest.mark.slow

AUDIENCE, EMAIL = "https://fleetmend.example/v1/alerts/pubsub", "push@project.iam.gserviceaccount.com"
KEYS = {name: rsa.generate_private_key(65537, 2048) for name in ("first", "second")}


class Issuer(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.fetches += 1
        keys = [
            RSAAlgorithm.to_jwk(KEYS[name].public_key(), as_dict=True) | {"kid": name, "alg": "RS256", "use": "sig"}
            for name in self.server.listed
        ]
        self.send_response(200 if keys else 500)
        self.end_headers()
        self.wfile.write(json.dumps({"keys": keys}).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def issuer():
    with http.server.HTTPServer(("127.0.0.1", 0), Issuer) as server:
        server.listed, server.fetches = ["first"], 0
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
async def deliver(open_gateway, issuer):
    settings = {"audience": AUDIENCE, "email": EMAIL, "jwks_url": f"http://127.0.0.1:{issuer.server_port}/certs"}
    gateway = await open_gateway(callers={"pubsub": {"oidc": settings}})
    return lambda token: gateway.post("/v1/alerts/pubsub", json=push(), headers=bearer(token))


def token(*, kid="first", key=KEYS["first"], algorithm="RS256", **claims):
    usual = {"iss": "https://accounts.google.com", "aud": AUDIENCE, "email": EMAIL, "email_verified": True}
    claims = {
        name: value for name, value in (usual | {"exp": time.time() + 3600} | claims).items() if value is not None
    }
    return jwt.encode(claims, key, algorithm, {"kid": kid})


async def test_only_the_right_accounts_token_for_this_audience_gets_in(deliver, issuer):
    assert (await deliver(token())).status_code == 200
    assert (await deliver(token(iss="accounts.google.com"))).status_code == 200

    for wrong, cause in [
        (token(key=KEYS["second"]), "Signature"),
        (token(exp=time.time() - 600), "expired"),
        (token(exp=None), "exp"),
        (token(iss="https://accounts.google"), "issuer"),
        (token(aud="https://other.example"), "Audience"),
        (token(aud=None), "aud"),
        (token(email="other@project.iam.gserviceaccount.com"), "email"),
        (token(email_verified=False), "not verified"),
        (token(key=None, algorithm="none"), "alg"),
        (token(key="k" * 32, algorithm="HS256"), "alg"),
    ]:
        reply = await deliver(wrong)
        assert (reply.status_code, cause in reply.json()["message"]) == (401, True), reply.text
    assert issuer.fetches == 1


async def test_new_key_is_fetched_but_unknown_keys_cannot_force_fetches(deliver, issuer, monkeypatch):
    monkeypatch.setattr(oidc, "_BETWEEN_FETCHES_SECONDS", 3600)
    assert [(await deliver(token(kid=f"unknown-{n}"))).status_code for n in range(3)] == [401] * 3
    assert issuer.fetches == 1

    monkeypatch.setattr(oidc, "_BETWEEN_FETCHES_SECONDS", 0)
    issuer.listed = ["second"]

    assert (await deliver(token(kid="second", key=KEYS["second"]))).status_code == 200
    assert (await deliver(token())).status_code == 401


async def test_without_the_keys_the_push_is_put_off_and_known_keys_outlast_an_outage(deliver, issuer, monkeypatch):
    monkeypatch.setattr(oidc, "_BETWEEN_FETCHES_SECONDS", 0)
    monkeypatch.setattr(oidc, "_FRESH_SECONDS", 0)
    issuer.listed = []
    assert refusal(await deliver(token())) == (503, "keys_unavailable")

    issuer.listed = ["first"]
    assert (await deliver(token())).status_code == 200

    issuer.listed = []
    assert (await deliver(token())).status_code == 200
