"""Finding one's way around the board, in a real browser at a phone's width."""

import pytest
from playwright.async_api import expect

from fleetmend import FaultReport, ReleaseRequest
from tests.workers.gateway.board.browser import PHONE, sign_in
from tests.workers.gateway.board.test_actions import reloaded_until
from tests.workers.gateway.support import TOKENS

pytestmark = pytest.mark.slow


async def test_old_runs_link_outlasts_sign_in_on_two_tabs_and_shows_the_nodes_state_now(drill, http, page, ask):
    await drill.client.reject(run_id := await ask("gpu-1"), by="ops", keep_out=True)
    held = await drill.result(run_id)
    old = f"{http.base_url}/runs/{run_id}?execution={(await drill.client.status(run_id)).execution}"
    await page.set_viewport_size(PHONE)
    await page.goto(old)
    board = await page.context.new_page()
    await board.goto(str(http.base_url))

    for tab in (board, page):
        await sign_in(tab, TOKENS["watcher"])

    await reloaded_until(board, board.locator("#stranded a"))
    await board.locator("#stranded a").click()
    await expect(board.locator("#heading")).to_contain_text("last left out of service")
    release = await drill.client.run(ReleaseRequest(target=held.target))
    await reloaded_until(page, page.locator("#facts dd", has_text="returned"))
    assert (page.url, await page.locator(".question").count()) == (old, 0)
    await page.goto(f"{http.base_url}/runs/{release.run_id}")
    await expect(page.locator("#heading .state")).to_have_text("released")
    await page.goto(f"{http.base_url}/runs/{await ask('gpu-2')}")
    await expect(page.locator(".question")).to_contain_text("Only an operator can answer.")


async def test_paging_a_command_for_each_pause_and_a_page_for_a_typo(drill, fleet, open_gateway, page):
    await drill.serve(mode="observe")
    for name in ("gpu-1", "gpu-2"):
        await drill.client.run(FaultReport(target=fleet.add_vm(name, local_ssds=0).path))
    for reason in ("change freeze", "audit"):
        await drill.client.pause(reason, by="ops")
    http = await open_gateway()
    await page.set_viewport_size(PHONE)
    await page.goto(str(http.base_url))

    for command in ("resume --reason 'change freeze'", "resume --reason audit"):
        await reloaded_until(page, page.get_by_text(command))
    await reloaded_until(page, page.get_by_role("link", name="Older runs"))
    await page.goto(f"{http.base_url}/runs?limit=1")
    await reloaded_until(page, page.get_by_role("link", name="Older"))
    await page.get_by_role("link", name="Older").click()
    await expect(page.locator(".runs li")).to_contain_text("gpu-1")
    await page.get_by_label("Machine").fill("gpu-2")
    await page.get_by_role("button", name="Find").click()
    await expect(page.locator(".runs li")).to_contain_text("gpu-2")
    assert await page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]

    assert (await page.goto(f"{http.base_url}/rnus")).status == 404
    await expect(page.get_by_role("heading")).to_have_text("No such page")
    assert (await http.get("/rnus")).json()["error"] == "no_such_route"
