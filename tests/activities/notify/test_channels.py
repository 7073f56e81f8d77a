"""Channels as people write them, and `notify --test`."""

import json

import pytest

from fleetmend.config.loading import load_config
from fleetmend.config.notify import Channel, by_name
from fleetmend.contracts.errors import ConfigError
from tests.activities.notify.conftest import Inbox
from tests.cli.conftest import shell as shell

URL = "https://hooks.example/s3cret"


@pytest.mark.parametrize(
    ("channel", "complaint"),
    [
        (URL, "write a channel as"),
        (f"{{webhook:{URL}}}", "write a channel as"),
        ("{name: ops}", "exactly one of"),
        (f"{{webhook: '{URL}', apprise: '{URL}'}}", "exactly one of"),
        ("{webhook: hooks.example/s3cret}", "notify.0.webhook: expected a URL"),
        ("{webhook: 'https://hooks.example:s3cret/'}", "expected a URL"),
        ("{webhook: 'slack://s3cret'}", "other schemes go under apprise"),
        ("{apprise: s3cret}", "expected an Apprise URL"),
        (f"{{webhook_file: '{URL}'}}", "a URL goes under webhook"),
        (f"{{webhok: '{URL}'}}", "did you mean webhook"),
        (f"{{webhook: '{URL}', name: '{URL}'}}", "notify.0.name"),
        (f"{{webhook: '{URL}', events: [fixed]}}", "'fixed' is not one of"),
        (f"{{webhook: '{URL}', events: []}}", "at least one event"),
    ],
)
def test_mistake_is_named_without_the_url(tmp_path, channel, complaint):
    (tmp_path / "config").write_text(f"notify:\n  - {channel}\n")

    with pytest.raises(ConfigError, match=complaint) as error:
        load_config(tmp_path / "config")

    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file_is_read_as_people_save_it_and_again_when_it_changes(tmp_path, encoding):
    path = tmp_path / "url"
    path.write_text(f'# ops\r\n "{URL}" \r\n\r\n', encoding)
    channel = Channel(webhook_file=path)
    assert channel.url() == URL

    path.write_text(f"{URL}2", encoding)

    assert channel.url() == f"{URL}2"


def test_file_without_a_url_is_a_config_error(tmp_path):
    (tmp_path / "url").write_text("s3cret")

    with pytest.raises(ConfigError, match=r"notify\.0\.webhook_file: in .*url, expected a URL"):
        load_config(flags={"notify": [{"webhook_file": tmp_path / "url"}]})


def test_url_is_in_no_repr_or_dump():
    config = load_config(flags={"notify": [{"webhook": URL}, {"apprise": URL}]})

    assert "s3cret" not in repr(config) + config.model_dump_json()


def test_channels_with_the_same_name_are_told_apart():
    assert list(by_name([Channel(webhook=URL, name="ops")] * 2)) == ["notify.0 (ops)", "notify.1 (ops)"]


@pytest.mark.slow
def test_test_reaches_every_channel_whatever_its_events(shell, inbox):
    channels = [{"webhook": inbox.url, "events": ["repaired"]}, {"apprise": f"json://{inbox.address}", "name": "chat"}]
    shell.environment["FLEETMEND_NOTIFY"] = json.dumps(channels)

    command = shell.run("notify", "--test")

    assert (command.code, command.out) == (0, "notify.0 (webhook): delivered\nchat: delivered\n")
    assert len(inbox.messages) == 2


@pytest.mark.slow
def test_test_says_why_each_channel_failed_and_exits_with_1(shell, inbox, tmp_path):
    with Inbox() as gone:
        channels = [{"webhook": inbox.url}, {"webhook": gone.url}, {"apprise_file": str(tmp_path / "missing")}]
    shell.environment["FLEETMEND_NOTIFY"] = json.dumps(
        [*channels, {"apprise": f"mmost://{gone.address}/{gone.secret}"}]
    )

    command = shell.run("notify", "--test", "--json")

    assert (command.code, command.err) == (1, "")
    assert [each["problem"] for each in command.json["channels"]] == [
        "",
        "connection refused",
        f"cannot read {tmp_path}/missing: No such file or directory",
        "cannot connect, or no answer in time",
    ]


@pytest.mark.slow
def test_test_without_channels_exits_with_2(shell):
    command = shell.run("notify", "--test", "--json")

    assert command.code == 2
    assert "No channel is configured" in command.json["error"]
