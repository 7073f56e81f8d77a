"""Where notifications go. A channel's URL is its password, so no message here quotes one."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, ValidationInfo, field_validator, model_validator

from fleetmend.contracts.base import Input, Several
from fleetmend.contracts.errors import ConfigError
from fleetmend.contracts.notices import NoticeKind
from fleetmend.contracts.owners import Owner
from fleetmend.secret_files import BadContent, CannotRead, read_text

_SOURCES = ("webhook", "webhook_file", "apprise", "apprise_file")


class Channel(Input):
    webhook: SecretStr | None = None
    """Gets each notice as JSON."""
    webhook_file: Path | None = None
    apprise: SecretStr | None = None
    """Any URL that Apprise knows."""
    apprise_file: Path | None = None
    events: Annotated[tuple[NoticeKind, ...], Several] = tuple(NoticeKind)
    owners: Annotated[tuple[Owner, ...], Several] = ()
    """If any are given, it gets only what one of them must act on."""
    name: str | None = Field(default=None, pattern=r"^[\w#][\w#. -]{0,62}$")
    """What logs and histories call it."""

    @property
    def kind(self) -> Literal["webhook", "apprise"]:
        return "webhook" if self.webhook or self.webhook_file else "apprise"

    def wants(self, event: NoticeKind, owner: Owner | None) -> bool:
        return event is NoticeKind.TEST or (event in self.events and (not self.owners or owner in self.owners))

    def url(self) -> str:
        """A file is read each time, so that a URL can be replaced without a restart."""
        if inline := self.webhook or self.apprise:
            return inline.get_secret_value()
        path = self.webhook_file or self.apprise_file
        assert path is not None
        try:
            return _url_in(path, self.kind)
        except CannotRead as error:
            raise ConfigError(f"cannot read {path}: {error}") from None
        except ValueError as error:
            raise ConfigError(str(error)) from None

    @model_validator(mode="before")
    @classmethod
    def _no_url_as_key(cls, keys: Any) -> Any:
        # The complaint about an unknown key would quote it.
        if isinstance(keys, str) or (
            isinstance(keys, dict) and not all(re.fullmatch(r"[A-Za-z_-]{1,20}", str(key)) for key in keys)
        ):
            raise ValueError('write a channel as {webhook: "URL"} or {apprise: "URL"}, with the space and the quotes')
        return keys

    @field_validator("webhook", "apprise")
    @classmethod
    def _well_formed(cls, url: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        return None if url is None else SecretStr(_checked(url.get_secret_value(), str(info.field_name)))

    @field_validator("webhook_file", "apprise_file")
    @classmethod
    def _holds_a_url(cls, path: Path | None, info: ValidationInfo) -> Path | None:
        if path is None:
            return None
        kind = str(info.field_name).removesuffix("_file")
        if ":/" in str(path):
            raise ValueError(f"expected the path of a file; a URL goes under {kind}")
        try:
            path = path.expanduser().absolute()
            _url_in(path, kind)
        except RuntimeError:
            raise ValueError(f"{path} begins with the home of an unknown user") from None
        except CannotRead:
            pass  # Only workers need the file, and other machines share their config.
        return path

    @field_validator("events")
    @classmethod
    def _some(cls, events: tuple[NoticeKind, ...]) -> tuple[NoticeKind, ...]:
        if not events:
            raise ValueError("name at least one event, or remove the key to get all")
        return events

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(getattr(self, key) is not None for key in _SOURCES) != 1:
            raise ValueError(f"give exactly one of {', '.join(_SOURCES)}")
        return self


def by_name(channels: Sequence[Channel]) -> dict[str, Channel]:
    uses = Counter(channel.name for channel in channels)
    return {
        (c.name if c.name and uses[c.name] == 1 else f"notify.{place} ({c.name or c.kind})"): c
        for place, c in enumerate(channels)
    }


def _url_in(path: Path, kind: str) -> str:
    try:
        lines = [line.strip() for line in read_text(path).splitlines()]
    except BadContent as error:
        raise ValueError(f"{path} {error}") from None
    urls = [line for line in lines if line and not line.startswith("#")]
    if len(urls) != 1:
        raise ValueError(f"{path} must hold one URL, and has {len(urls)} lines")
    quoted = re.fullmatch(r"""(["'])(.*)\1""", urls[0])
    try:
        return _checked(quoted[2] if quoted else urls[0], kind)
    except ValueError as error:
        raise ValueError(f"in {path}, {error}") from None


def _checked(url: str, kind: str) -> str:
    url = url.strip()
    if not url.isprintable():
        raise ValueError("the URL has a line break or another invisible character")
    if kind == "apprise":
        # Only Apprise can tell more, and loading it would slow every command down.
        if not re.match(r"[A-Za-z0-9]+://", url):
            raise ValueError("expected an Apprise URL, like slack://… or mailtos://…")
        return url
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in url
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("expected a URL like https://host/path, with no spaces (other schemes go under apprise)")
    return url
