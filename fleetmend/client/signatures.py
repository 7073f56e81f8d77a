"""The gateway's signature on a name. Anyone can write to Temporal, so it is each reader that checks."""

import contextlib
import hmac
import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from fleetmend.contracts.history import AuditEntry, History
from fleetmend.contracts.results import Answer, RunStatus
from fleetmend.secret_files import BadContent, CannotRead, read_secret

if TYPE_CHECKING:
    from fleetmend.config.gateway import GatewaySettings


class Signatures:
    """With the secrets as they are when it first needs them. One that cannot be read verifies nothing."""

    def __init__(self, settings: "GatewaySettings | None") -> None:
        self._settings = settings

    def of(self, said: Answer | AuditEntry, run_id: str = "") -> str:
        """An answer does not say which run it is for, and must not pass for another's."""
        return next(iter(self._all_of(said, run_id)), "")

    def are_good_for(self, said: Answer | AuditEntry, run_id: str = "") -> bool:
        given = said.signature.encode()
        return bool(given) and any(hmac.compare_digest(given, each.encode()) for each in self._all_of(said, run_id))

    def checked(self, answer: Answer, run_id: str) -> Answer:
        return answer.model_copy(update={"verified": self.are_good_for(answer, run_id)})

    def checked_run(self, run: RunStatus) -> RunStatus:
        def one(raw: Any) -> Any:
            with contextlib.suppress(ValidationError):
                return raw | {"verified": self.are_good_for(Answer.model_validate(raw), run.run_id)}
            return raw | {"verified": False} if isinstance(raw, dict) else raw

        if not isinstance(answers := run.details.get("approvals"), list):
            return run
        return run.model_copy(update={"details": run.details | {"approvals": [*map(one, answers)]}})

    def checked_history(self, history: History) -> History:
        events = (
            self.checked_run(event).model_copy(
                update={"answers": tuple(self.checked(each, event.run_id) for each in event.answers)}
            )
            if event.answers or event.details
            else event
            for event in history.events
        )
        return history.model_copy(update={"events": tuple(events)})

    def _all_of(self, said: Answer | AuditEntry, run_id: str) -> list[str]:
        if isinstance(said, Answer):
            facts = [run_id, said.gate, said.action, said.approved, said.no_backup, said.keep_out]
        else:
            facts = [said.at.timestamp(), said.action, said.target, said.run]
        message = json.dumps(["fleetmend name", said.by, said.note, *facts]).encode()
        signing_key, secrets = self._secrets
        # A caller's token signs only that caller's name. Any other name takes every caller's secret.
        keys = [signing_key, secrets.get(said.by), all(secrets.values()) and "\n".join(secrets.values())]
        return [hmac.digest(key.encode(), message, "sha256").hex() for key in keys if key]

    @cached_property
    def _secrets(self) -> tuple[str, dict[str, str]]:
        if self._settings is None:
            return "", {}
        callers = sorted(self._settings.callers.items())
        secrets = {name: _read(caller.secret_file) for name, caller in callers if caller.secret_file}
        return _read(self._settings.signing_key_file), secrets


def _read(path: Path | None) -> str:
    with contextlib.suppress(BadContent, CannotRead):
        return read_secret(path) if path else ""
    return ""
