"""The callers' secrets, read again while the gateway runs so that they can be rotated."""

import logging
import time
from collections import Counter
from collections.abc import Mapping

from fleetmend.config.gateway import CallerSettings, GatewaySettings, Role
from fleetmend.contracts.errors import ConfigError
from fleetmend.secret_files import BadContent, CannotRead, read_secret

_FRESH_SECONDS = 1

logger = logging.getLogger(__name__)


class Secrets:
    def __init__(self, callers: Mapping[str, CallerSettings]) -> None:
        self._files = {name: caller.secret_file for name, caller in callers.items() if caller.secret_file}
        self._secrets, self._problems = self._read()
        self._read_at = time.monotonic()
        if self._problems:
            raise ConfigError(" ".join(self._problems))

    def current(self) -> Mapping[str, bytes]:
        """By caller. One whose file has gone bad is locked out, so that deleting a file revokes its token."""
        if time.monotonic() - self._read_at > _FRESH_SECONDS:
            self._secrets, problems = self._read()
            for problem in problems:
                if problem not in self._problems:
                    logger.error("%s Until that is mended, it lets nobody in.", problem)
            self._problems, self._read_at = problems, time.monotonic()
        return self._secrets

    def _read(self) -> tuple[dict[str, bytes], list[str]]:
        secrets, problems = {}, []
        for name, path in self._files.items():
            try:
                secrets[name] = read_secret(path).encode()
            except CannotRead as error:
                # Without the path, in case the token itself was written there.
                problems.append(f"The secret's file of gateway.callers.{name} cannot be read: {error}.")
            except BadContent as error:
                problems.append(f"The secret's file of gateway.callers.{name} {error}.")
        uses = Counter(secrets.values())
        if sharing := [name for name, secret in secrets.items() if uses[secret] > 1]:
            problems.append(f"gateway.callers {' and '.join(sharing)} share a secret; give each its own.")
        return {name: secret for name, secret in secrets.items() if name not in sharing}, problems


def require_signing_key(settings: GatewaySettings) -> None:
    if not settings.signing_key_file and (
        settings.proxy or any(c.oidc and c.role is Role.OPERATOR for c in settings.callers.values())
    ):
        logger.warning("Set gateway.signing_key_file, or a change of callers leaves people's names unverified.")
    try:
        if settings.signing_key_file:
            read_secret(settings.signing_key_file)
    except CannotRead as error:
        raise ConfigError(f"gateway.signing_key_file cannot be read: {error}.") from None
    except BadContent as error:
        raise ConfigError(f"gateway.signing_key_file {error}.") from None
