"""Proof that a form came from a page of ours, in this very browser and sign-in."""

import hmac
import secrets

from fastapi import Request, Response

from fleetmend.config.gateway import GatewaySettings
from fleetmend.workers.gateway.board.cookies import Cookie
from fleetmend.workers.gateway.refusals import Refusal


class Csrf:
    def __init__(self, settings: GatewaySettings, session: Cookie) -> None:
        self._seed, self._session = Cookie("fleetmend-csrf", settings), session

    def token(self, request: Request, *, to_sign_in: bool = False) -> str:
        """Good once `remember` has been given the response that carries it. Another tab may sign in meanwhile."""
        request.state.seed = self._seed.read(request) or secrets.token_urlsafe()
        # Whoever can plant a seed still does not know the session.
        bound_to = "to sign in" if to_sign_in else self._session.read(request)
        return hmac.new(request.state.seed.encode(), bound_to.encode(), "sha256").hexdigest()

    def remember(self, request: Request, response: Response) -> None:
        if not self._seed.read(request):
            self._seed.write(request, response, request.state.seed)

    def check(self, request: Request, given: str, *, to_sign_in: bool = False) -> None:
        if not hmac.compare_digest(self.token(request, to_sign_in=to_sign_in).encode(), given.encode()):
            message = "This form is out of date, or the browser keeps no cookies. Load the page again."
            raise Refusal(403, "bad_csrf_token", message)
