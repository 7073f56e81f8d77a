"""`fleetmend notify`."""

import asyncio
import json
import socket
import uuid
from pathlib import Path

import click

from fleetmend.activities.errors import AdapterError
from fleetmend.activities.notify.message import Message
from fleetmend.activities.notify.records import SentNotice, SentNotices
from fleetmend.activities.notify.sending import send
from fleetmend.cli.common import current_config, run_to_end
from fleetmend.cli.options import config_option, json_option
from fleetmend.config.notify import Channel, by_name
from fleetmend.contracts.errors import ConfigError
from fleetmend.contracts.names import NOTICE
from fleetmend.contracts.notices import Notice, NoticeKind


@click.command()
@click.option("--test", is_flag=True, help="Send a test message to every channel, whatever its events.")
@config_option
@json_option
def notify(test: bool, config_file: Path | None, as_json: bool) -> int:
    """Check that notifications arrive."""
    if not test:
        raise click.UsageError("Add --test to send a test message to every channel.")
    config = current_config()
    if not config.notify:
        raise ConfigError('No channel is configured. Add one to the config, like `notify: [{webhook: "https://…"}]`.')
    notice = Notice(
        event=NoticeKind.TEST,
        incident=uuid.uuid4().hex,
        summary="This is a test of fleetmend's notifications. Nothing is wrong.",
        next_step="Nothing. `fleetmend notify --test` sends this again.",
        facts={"Sent from": socket.gethostname()},
    )
    message = Message(f"{NOTICE}.{notice.incident}.{notice.event}", notice)

    async def attempt(name: str, channel: Channel) -> SentNotice:
        try:
            await send(channel, message, config.deadlines.request.total_seconds())
        except AdapterError as error:
            return SentNotice(channel=name, delivered=False, problem=error.message)
        return SentNotice(channel=name, delivered=True)

    async def attempt_all() -> int:
        results = await asyncio.gather(*(attempt(*named) for named in by_name(config.notify).items()))
        if as_json:
            click.echo(json.dumps(SentNotices(channels=tuple(results)).model_dump()))
        else:
            for result in results:
                click.echo(f"{result.channel}: {'delivered' if result.delivered else f'failed: {result.problem}'}")
        return 0 if all(result.delivered for result in results) else 1

    return run_to_end(attempt_all())
