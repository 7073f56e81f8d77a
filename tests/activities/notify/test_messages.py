"""What a channel is sent. Plugins with a fixed host are only asked what they would send."""

import email
import email.policy
import html
import re
import socketserver
import threading

import pytest

from fleetmend.activities.errors import Denied, Transient
from fleetmend.activities.notify.defusing import defused
from fleetmend.activities.notify.message import Message, link_to
from fleetmend.activities.notify.sending import send
from fleetmend.activities.notify.services import compose, identify, load
from fleetmend.config.notify import Channel
from fleetmend.config.settings import Config
from fleetmend.contracts.notices import Notice

pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")  # Apprise, on import

COMMAND = "`fleetmend approve gpu-1.report-faulty-host.1a2b --gate 9f_3`"
LINK = "https://mend.example/runs/gpu-1.report-faulty-host.1a2b"
HOSTILE = (
    "<!channel> `<!here>` @everyone `a@all` <@U1> <at>boss</at> &#64;all &lt;!here&gt; [x](http://a.example) "
    "`[1](http://a.example)` [1][(http://a.example) <a href='http://a.example'>x</a> "
    "\\u0040all \\x3c ``` \u202e`\nNext: no"
)
FIXED_HOSTS = {
    "slack": "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ",
    "slack blocks": "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ?blocks=yes&format=markdown",
    "discord": f"discord://{'1' * 18}/{'t' * 64}",
    "teams": "workflows://127.0.0.1:9/abc123/signature",
    "telegram": "tgram://123456789:abcdefg_hijklmnop/100",
    "pagerduty": "pagerduty://integration@key",
    "google chat": "gchat://workspace/key/token",
}


def message(**fields):
    usual = {
        "event": "approval_needed",
        "incident": "one",
        "target": "projects/p/zones/z/instances/gpu-1",
        "summary": "gpu-1 waits for approval.",
        "facts": {"Evidence": "Xid 79", "Answer by": "09:00 UTC"},
        "next_step": f"Run {COMMAND}.",
    }
    return Message("id", defused(Notice(**usual | fields)), LINK)


def is_harmless(text):
    return not re.search(r"[<@\u202e]|\]\(|&#?\w+;|``|^Next: no", text, re.MULTILINE)


async def test_apprise_gets_a_title_and_a_line_for_each_fact(inbox):
    await send(Channel(apprise=f"json://{inbox.address}"), message(), 60)

    [sent] = inbox.messages
    assert (sent["title"], sent["type"]) == ("Approval needed: gpu-1", "warning")
    assert sent["message"].splitlines() == [
        "gpu-1 waits for approval.",
        "Evidence: Xid 79",
        "Answer by: 09:00 UTC",
        f"Next: Run {COMMAND}.",
        LINK,
    ]


@pytest.mark.parametrize(
    ("kind", "url"),
    [
        ("webhook", "http://{}"),
        ("apprise", "mmost://{}/token"),
        ("apprise", "json://{}?format=markdown"),
        ("apprise", "json://{}?format=html"),
    ],
)
async def test_hostile_text_mentions_nobody_and_spares_the_command(inbox, kind, url):
    texts = {"target": "@all", "summary": HOSTILE, "facts": {HOSTILE: HOSTILE}, "next_step": f"{HOSTILE} {COMMAND}"}
    hostile = Message("id", Notice(event="needs_human", incident="one", **texts), LINK)

    await send(Channel(**{kind: url.format(inbox.address)}), hostile, 60)

    seen = "\n".join(map(str, inbox.messages[0].values()))
    seen = html.unescape(seen.replace("<br>", "")) if "html" in url else seen
    assert is_harmless(seen)
    assert COMMAND in seen
    assert LINK in seen


@pytest.mark.parametrize("command", ["`scancel 12_[1-4,7]`", "`gcloud logging read 'timestamp>=\"2026\"' > a && b`"])
def test_commands_with_ranges_and_operators_stay_as_typed(command):
    assert message(next_step=command).notice.next_step == command


def test_pagerduty_can_tell_a_repeat_from_another_notice():
    url = FIXED_HOSTS["pagerduty"]

    def identified(url, notice_id):
        identify(plugin := load(url), Message(notice_id, message().notice))
        return plugin.url(privacy=False)

    assert identified(url, "one") == identified(url, "one") != identified(url, "two")
    assert "dedup=mine" in identified(f"{url}?dedup=mine", "one")


@pytest.mark.parametrize("service", FIXED_HOSTS)
@pytest.mark.parametrize("long", ["summary", "next_step", "facts"])
def test_long_message_fits_the_service_and_keeps_deadline_command_and_link(service, long):
    plugin, words = load(FIXED_HOSTS[service]), ":a:b: & <c> " * 4000
    fields = {"summary": words, "next_step": f"{words} {COMMAND}", "facts": {"Jobs": words, "Answer by": "09:00 UTC"}}

    arguments = compose(plugin, message(**{long: fields[long]}))

    body = plugin.dialect_convert(arguments["body"], arguments["body_format"])
    assert len(body) + len(arguments["title"]) * plugin.overflow_amalgamate_title <= plugin.body_maxlen
    assert all(part in body for part in (COMMAND, LINK, "Answer by: 09:00 UTC"))


def test_service_too_small_for_command_and_link_gets_several_messages(inbox):
    plugin = load(f"json://{inbox.address}?overflow=truncate")
    plugin.body_maxlen = 100

    assert plugin.notify(**compose(plugin, message()))

    assert all(any(part in sent["message"] for sent in inbox.messages) for part in (COMMAND, LINK))


class MailServer(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                raw = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.mail = email.message_from_bytes(raw, policy=email.policy.default)
            self.wfile.write(b"250 ok\r\n")


async def test_email_is_plain_text_with_a_copyable_command():
    with socketserver.TCPServer(("127.0.0.1", 0), MailServer) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"mailto://127.0.0.1:{server.server_address[1]}?from=mend@example.com&to=ops@example.com"

        await send(Channel(apprise=url), message(summary=HOSTILE), 60)

    assert (server.mail["Subject"], server.mail.get_content_type()) == ("Approval needed: gpu-1", "text/plain")
    assert COMMAND in server.mail.get_content()
    assert is_harmless(server.mail.get_content())


@pytest.mark.parametrize("channel", [{"webhook": "http://{}"}, {"apprise": "json://{}"}], ids=["webhook", "apprise"])
@pytest.mark.parametrize(("status", "error"), [(307, Denied), (401, Denied), (429, Transient), (503, Transient)])
async def test_status_decides_how_soon_to_retry_and_no_redirect_is_followed(inbox, channel, status, error):
    inbox.fail(status, times=1)

    with pytest.raises(error, match=f"HTTP {status}"):
        await send(Channel(**{kind: url.format(inbox.address) for kind, url in channel.items()}), message(), 60)

    assert len(inbox.attempts) == 1


@pytest.mark.parametrize(("kind", "url"), [("webhook", "http://{}"), ("apprise", "json://{}?rto=600")])
async def test_channel_that_never_answers_is_left_at_the_timeout(inbox, kind, url):
    inbox.hang()

    with pytest.raises(Transient, match="no answer within"):
        await send(Channel(**{kind: url.format(inbox.address)}), message(), 0.1)


def test_link_falls_back_to_temporals_ui_and_then_to_none():
    with_ui = Config(temporal={"ui_url": "http://ui.example/"})

    assert link_to("a/b", with_ui, "fleet") == "http://ui.example/namespaces/fleet/workflows/a%2Fb"
    assert link_to(None, with_ui, "fleet") is None
    assert link_to("a/b", Config(), "fleet") is None
