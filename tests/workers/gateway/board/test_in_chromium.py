import re

import pytest
from playwright.async_api import expect

from fleetmend.config.settings import Config
from fleetmend.workers.gateway import link
from fleetmend.workers.gateway.board import routes
from fleetmend.workers.gateway.server import Gateway
from tests.drill import ending, eventually
from tests.workers.gateway.board.browser import PHONE, sign_in
from tests.workers.gateway.support import TOKENS, Relay, bearer

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"


async def refreshed_until(page, locator):
    async def shown():
        async with page.expect_request_finished(lambda request: request.resource_type == "fetch"):
            await page.clock.fast_forward(10_000)
        await page.wait_for_timeout(100)
        return await locator.is_visible()

    await eventually(shown)


async def press(page, card, button):
    await page.clock.fast_forward(1_100)  # past the moment in which a page that has moved takes no click
    await card.get_by_role("button", name=button).click()


async def test_operator_follows_a_link_signs_in_approves_and_is_on_record(drill, http, page, ask):
    run_id = await ask("gpu-1")
    await page.goto(f"{http.base_url}/runs/{run_id}")
    await sign_in(page, TOKENS["alice"])
    await expect(page.locator(".question")).to_contain_text(re.compile("At risk.*no Local SSD.*Silence is a no", re.S))

    await page.get_by_label("Note").fill(MARKUP)
    await page.get_by_label("Note").press("Enter")
    await page.get_by_label("keep it out").check()
    await press(page, page, "Approve")
    await expect(page.locator("output")).to_contain_text("only with Reject")
    await page.get_by_label("keep it out").uncheck()
    await press(page, page, "Approve")

    await drill.result(run_id)
    [answer] = (await http.get(f"/v1/runs/{run_id}", headers=bearer("alice"))).json()["details"]["approvals"]
    assert (answer["by"], answer["note"], answer["verified"]) == ("alice", MARKUP, True)
    await drill.stop_worker()
    await page.reload()
    await expect(page.locator(".answered")).to_contain_text(
        re.compile(rf"by alice\s+verified.*{re.escape(MARKUP)}", re.S)
    )
    phases = await page.locator(".timeline b").all_inner_texts()
    assert (phases[:2], "repairing" in phases, phases[-1]) == (["queued", "assessing"], True, "repaired")
    assert f"/workflows/{run_id}/" in await page.get_by_role("link", name="Open in Temporal").get_attribute("href")
    assert await page.evaluate("document.cookie") == ""

    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_label("Token")).to_be_visible()


async def test_on_a_phone_a_note_outlasts_refreshes_and_a_rejection_keeps_the_node_out(drill, open_gateway, page, ask):
    other, run_id = await ask("gpu-1"), await ask("gpu-2")
    await page.set_viewport_size(PHONE)
    await page.goto(str((await open_gateway()).base_url))
    first, card = (page.locator(f".question[data-name={name}]") for name in ("gpu-1", "gpu-2"))
    await refreshed_until(page, card)
    await first.get_by_label("Note").fill("too late")
    await card.get_by_label("Your name").fill("on-call")
    await card.get_by_label("Note").press_sequentially("bad ca")

    await drill.client.reject(other, by="someone else")
    await drill.client.pause("change freeze", by="release-manager")
    await refreshed_until(page, page.locator(".gone"))
    await refreshed_until(page, page.get_by_text("change freeze"))
    await page.keyboard.type("ble")

    await expect(first.get_by_label("Note")).to_have_value("too late")
    await expect(first.get_by_role("button")).to_have_text(["Dismiss"])
    await expect(first.locator("output")).to_have_text("Rejected by someone else. (Your note was not recorded.)")
    await expect(card.get_by_text("Reject puts the node back into service")).to_be_visible()
    await card.get_by_label("keep it out").check()
    await press(page, card, "Reject")
    result = await drill.result(run_id)
    [answer] = result.details["approvals"]
    assert ending(result) == ("stopped", "rejected", "held")
    assert (answer["by"], answer["note"], answer["verified"]) == ("on-call", "bad cable", False)
    await refreshed_until(page, page.locator(".held", has_text="fleetmend release"))
    await expect(page.locator("#stranded")).to_contain_text("gpu-2")
    assert await page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


async def test_lost_race_and_lost_reply_show_who_answered_until_dismissed(drill, open_gateway, page, ask):
    lost_race, _ = await ask("gpu-1"), await ask("gpu-2")
    await page.goto(str((await open_gateway()).base_url))
    first, second = (page.locator(f".question[data-name={name}]") for name in ("gpu-1", "gpu-2"))
    await refreshed_until(page, second)
    await drill.client.reject(lost_race, by="bob", note="not now")

    await first.get_by_label("Your name").fill("on-call")
    await press(page, first, "Approve")
    await expect(first.locator("output")).to_have_text("This was already rejected by bob: not now.")

    async def lose_the_reply(route):
        await route.fetch()
        await route.abort()

    await page.route("**/runs/gpu-2*", lose_the_reply)
    await expect(second.get_by_label("Your name")).to_have_value("on-call")
    await second.get_by_label("Note").fill("go ahead")
    await press(page, second, "Approve")
    await expect(second.locator("output")).to_contain_text("may or may not have arrived")
    await refreshed_until(page, page.locator(".gone[data-name=gpu-2]"))

    await expect(second.locator("output")).to_have_text("Approved by on-call: go ahead")
    await expect(first.locator("output")).to_have_text("Rejected by bob: not now")
    await first.get_by_role("button", name="Dismiss").click()
    await expect(first).to_have_count(0)


async def test_board_says_when_temporal_is_away_and_recovers_by_itself(connection, page, monkeypatch):
    monkeypatch.setattr(link, "PATIENCE_SECONDS", 2)
    monkeypatch.setattr(routes, "_READING_SECONDS", 0)
    async with Relay(connection) as relay:
        relay.become("down")
        async with Gateway(Config(temporal={"address": relay.address}, gateway={"listen": 0})).serving(None) as url:
            assert (await page.goto(url)).status == 503
            await expect(page.get_by_role("heading")).to_have_text("Temporal does not answer")
            relay.become("up")
            await refreshed_until(page, page.locator("#tiles"))

            relay.become("down")
            await refreshed_until(page, page.get_by_text("Temporal does not answer. This page is out of date"))
            relay.become("up")
            await refreshed_until(page, page.locator("#stale[hidden] ~ main"))

            await page.route(f"{url}/", lambda route: None)
            async with page.expect_request(f"{url}/"):
                await page.clock.fast_forward(10_000)
            await page.clock.fast_forward(5_000)
            await expect(page.locator("#stale")).to_contain_text("The gateway is slow to answer.")
