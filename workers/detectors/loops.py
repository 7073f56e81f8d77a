"""Keeping a detector going, whatever goes wrong."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from fleetmend.activities.errors import AdapterError
from fleetmend.contracts.errors import FleetmendError

_log = logging.getLogger(__name__)


async def attempt(what: str, step: Callable[[], Awaitable[object]]) -> bool:
    """Whether it worked. `what` is a clause that says what is not being done if it fails."""
    try:
        await step()
    except AdapterError as error:
        _log.error("%s. %s %s", what, error.message, error.fix)
    except FleetmendError as error:
        _log.error("%s. %s", what, error)
    except Exception:
        _log.exception("%s.", what)
    else:
        return True
    return False


async def for_ever(
    what: str, step: Callable[[], Awaitable[object]], pause: float, news: asyncio.Event | None = None
) -> None:
    """Runs `step` again after each pause, or sooner at `news` if it worked."""
    while True:
        if await attempt(what, step) and news is not None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await news.wait()
            news.clear()
        else:
            await asyncio.sleep(pause)
