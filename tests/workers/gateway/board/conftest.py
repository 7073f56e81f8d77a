import os
import shutil

import pytest
from playwright.async_api import expect

from tests.workers.gateway.board.browser import LAPTOP, chromium
from tests.workers.gateway.conftest import callers as callers
from tests.workers.gateway.conftest import certify as certify
from tests.workers.gateway.conftest import http as http
from tests.workers.gateway.conftest import open_gateway as open_gateway

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
async def browser():
    if not shutil.which("chromium") and not os.environ.get("CI"):
        pytest.skip("chromium is not installed")
    async with chromium() as browser:
        yield browser


@pytest.fixture
async def page(browser):
    """Fails its test on a script's error, and on whatever the content policy had to block."""
    async with await browser.new_context(viewport=LAPTOP) as context:
        page, faults = await context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: faults.append(line.text) if "Content Security Policy" in line.text else None)
        await page.clock.install()
        yield page
    assert faults == []


@pytest.fixture
def ask(drill, fleet):
    """Gives the id of a new run that waits for approval."""

    async def ask(name):
        run_id = await drill.start(fleet.add_vm(name, local_ssds=0), mode="approve")
        await drill.reaches(run_id, "awaiting_approval")
        return run_id

    return ask
