"""Who is calling, by whichever proof that sender can give, and whether its role allows the route."""

import asyncio
import base64
import hashlib
import hmac
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from urllib.parse import unquote_to_bytes

import jwt
from fastapi import Request

from fleetmend.config.gateway import GatewaySettings, HmacSettings, Role
from fleetmend.contracts.durations import spoken
from fleetmend.workers.gateway import access_tokens
from fleetmend.workers.gateway.caller_secrets import Secrets
from fleetmend.workers.gateway.oidc import OidcCallers
from fleetmend.workers.gateway.refusals import Refusal, unauthenticated

_WRONG_TOKEN = "The token is not that of any caller in gateway.callers."


class Callers:
    def __init__(self, settings: GatewaySettings) -> None:
        self._callers = settings.callers
        self._secrets = Secrets(settings.callers)
        self._oidc = OidcCallers({name: caller.oidc for name, caller in settings.callers.items() if caller.oidc})

    def allowing(self, *roles: Role) -> Callable[[Request], Awaitable[str | None]]:
        """A route's dependency, which gives the caller's name; None where there is no authentication."""

        async def admit(request: Request) -> str | None:
            return await self.admit(request, roles)

        return admit

    async def admit(self, request: Request, roles: Iterable[Role], *, token_in_query: bool = False) -> str | None:
        if not self._callers:
            return None
        name = request.state.log["caller"] = await self._identify(request, token_in_query)
        allowed = dict.fromkeys([*roles, Role.OPERATOR])
        if (role := self._callers[name].role) not in allowed:
            raise Refusal(403, "forbidden", f"Caller {name} has the role {role}; this needs {' or '.join(allowed)}.")
        return name

    def owner_of(self, *spellings: bytes) -> tuple[str, bytes] | None:
        """The caller whose token this is, and the token."""
        # Digests, so that not even a length shows in the time taken.
        given = [hashlib.sha256(spelling).digest() for spelling in spellings]
        owners = [
            (name, secret)
            for name, secret in self._secrets.current().items()
            for digest in given
            if hmac.compare_digest(hashlib.sha256(secret).digest(), digest) and self._callers[name].token_file
        ]
        return owners[0] if owners else None

    def token_of(self, name: str) -> bytes | None:
        caller = self._callers.get(name)
        return self._secrets.current().get(name) if caller and caller.token_file else None

    def signers(self, request: Request) -> dict[str, HmacSettings]:
        """The callers that may have signed this request, if a signature is its only proof."""
        if "authorization" in request.headers:
            return {}
        signing = {name: c.hmac for name, c in self._callers.items() if c.hmac and c.hmac.header in request.headers}
        timely = {name: settings for name, settings in signing.items() if _is_timely(request, settings)}
        if signing and not timely:
            settings = next(iter(signing.values()))
            raise unauthenticated(
                f"{settings.timestamp_header} must hold Unix seconds within {spoken(settings.max_age)} of now."
            )
        return timely

    async def admit_signed(self, request: Request, signers: dict[str, HmacSettings], body: bytes) -> None:
        for name, settings in signers.items():
            if secret := self._secrets.current().get(name):
                stamp = f"{request.headers[settings.timestamp_header]}:" if settings.timestamp_header else ""
                signature = hmac.new(secret, stamp.encode(), "sha256")
                await asyncio.to_thread(signature.update, body)
                given = request.headers[settings.header].lower()
                if hmac.compare_digest(signature.hexdigest().encode(), given.encode()):
                    request.state.log["caller"] = name
                    return
        raise unauthenticated("The signature does not fit. Check the secret, and the timestamp header on both sides.")

    async def _identify(self, request: Request, token_in_query: bool) -> str:
        scheme, credentials = _authorization(request)
        in_query = re.search(rb"(?:^|&)auth_token=([^&]*)", request.scope["query_string"])
        if scheme == b"bearer":
            owner = self.owner_of(credentials)
            return owner[0] if owner else await self._bearer_of(credentials)
        if login := basic_login(request):
            owner = self.owner_of(login[1])
        elif in_query and token_in_query:
            # A `+` is a space to a form encoder, and itself to a person who pastes base64 into a URL.
            owner = self.owner_of(unquote_to_bytes(in_query[1]), unquote_to_bytes(in_query[1].replace(b"+", b" ")))
        else:
            hint = " Only the cloud-monitoring route takes auth_token." if in_query else ""
            raise unauthenticated(f"Send `Authorization: Bearer TOKEN`, or Basic with the token as password.{hint}")
        if owner is None:
            raise unauthenticated(_WRONG_TOKEN)
        return owner[0]

    async def _bearer_of(self, token: bytes) -> str:
        try:
            unverified = jwt.decode_complete(token, options={"verify_signature": False})
        except (jwt.PyJWTError, RecursionError):
            raise unauthenticated(_WRONG_TOKEN) from None
        claimed = unverified["payload"]
        if claimed.get("iss") != access_tokens.ISSUER:
            return await self._oidc.identify(token, unverified["header"], claimed)
        name = str(claimed.get("sub"))
        if (secret := self.token_of(name)) and access_tokens.verify(token, secret):
            return name
        raise unauthenticated(_WRONG_TOKEN)


def basic_login(request: Request) -> tuple[bytes, bytes] | None:
    scheme, credentials = _authorization(request)
    try:
        user, _, password = base64.b64decode(credentials).partition(b":")
    except ValueError:
        return None
    # A password is often read from the very file that ends in a newline.
    return (user, password.strip()) if scheme == b"basic" else None


def _authorization(request: Request) -> tuple[bytes, bytes]:
    scheme, _, credentials = request.headers.get("authorization", "").encode("latin-1").partition(b" ")
    return scheme.lower(), credentials.strip()


def _is_timely(request: Request, settings: HmacSettings) -> bool:
    if settings.timestamp_header is None:
        return True
    stamp = request.headers.get(settings.timestamp_header, "")
    return (
        bool(re.fullmatch("[0-9]{1,12}", stamp)) and abs(time.time() - int(stamp)) <= settings.max_age.total_seconds()
    )
