"""The machine's own Chromium, kept off the network."""

import contextlib
import shutil

from playwright.async_api import async_playwright

LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 740}
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.asynccontextmanager
async def chromium():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium", args=_FLAGS)
        try:
            yield browser
        finally:
            await browser.close()


async def sign_in(page, token):
    await page.get_by_label("Token").fill(token)
    async with page.expect_navigation():
        await page.get_by_role("button", name="Sign in").click()
