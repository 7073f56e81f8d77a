"""What an operator does from the board, in a real browser."""

import asyncio
import contextlib
import os
import shutil
import socket

import pytest
from playwright.async_api import expect

from fleetmend import GpuFault
from tests.drill import ending, eventually
from tests.workers.gateway.board.browser import PHONE
from tests.workers.gateway.support import ALERTS, group

pytestmark = pytest.mark.slow

NGINX = """
daemon off; master_process off; pid {root}/pid; events {{}}
http {{
  access_log off;
  client_body_temp_path {root}; proxy_temp_path {root}; fastcgi_temp_path {root};
  uwsgi_temp_path {root}; scgi_temp_path {root};
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate {cert_file}; ssl_certificate_key {key_file};
    location /fleet/ {{
      auth_basic fleetmend; auth_basic_user_file {root}/people;
      proxy_pass {gateway}/;
      proxy_set_header Host $http_host;
      proxy_set_header Authorization "";
      proxy_set_header X-Forwarded-Email $remote_user;
      proxy_set_header X-Forwarded-Proto https;
    }}
  }}
}}
"""


@contextlib.asynccontextmanager
async def nginx(root, gateway, tls):
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program and not os.environ.get("CI"):
        pytest.skip("nginx is not installed")
    with socket.socket() as reserved:
        # Bound but not listening, so that nobody else is given the port and nginx can still take it.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        (root / "people").write_text("on-call@example.com:{PLAIN}password\n")
        (root / "nginx.conf").write_text(NGINX.format(root=root, port=port, gateway=gateway, **tls))
        proxy = await asyncio.create_subprocess_exec(program, "-e", "stderr", "-c", root / "nginx.conf")
        try:
            await eventually((root / "pid").exists)
            yield f"https://127.0.0.1:{port}/fleet/"
        finally:
            proxy.terminate()
            await proxy.wait()


async def reloaded_until(page, locator):
    async def shown():
        await page.reload()
        return await locator.first.is_visible()

    await eventually(shown)


async def confirm(page, says):
    await expect(page.locator("form.confirm")).to_contain_text(says)
    assert await page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
    async with page.expect_navigation():
        await page.locator("form.confirm button").click()


async def test_through_a_proxy_over_tls_an_operator_cordons_and_drains_a_real_node_and_gives_it_back(
    drill, fleet, cluster, open_gateway, callers, certify, browser, tmp_path
):
    node = cluster.add_node(vm=fleet.add_vm("gpu-1", local_ssds=0))
    node.add_pod("trainer-0")
    await drill.serve(mode="approve", pool={"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}})
    proxy = {"header": "X-Forwarded-Email", "peers": "127.0.0.1", "operators": ["*@example.com"]}
    gateway = str((await open_gateway(callers=callers, proxy=proxy)).base_url).rstrip("/")
    login = {"username": "on-call@example.com", "password": "password"}
    async with (
        nginx(tmp_path, gateway, certify("proxy")) as url,
        await browser.new_context(viewport=PHONE, ignore_https_errors=True, http_credentials=login) as context,
    ):
        await context.set_extra_http_headers({"X-Forwarded-Email": "mallory@example.com"})
        page = await context.new_page()
        await page.goto(url)
        await page.get_by_role("link", name="Hold a node").click()
        await page.get_by_label("Machine").fill("gpu-1")
        assert not node.unschedulable
        await confirm(page, "drains the node and keeps it out of service")
        await reloaded_until(page, page.locator(".question"))
        assert len(node.pods()) == 1

        await page.get_by_role("button", name="Approve").click()
        await drill.result(page.url.rpartition("/")[2])
        assert (node.unschedulable, node.pods()) == (True, [])
        await reloaded_until(page, page.get_by_role("link", name="Release"))
        await expect(page.locator(".answered strong")).to_have_text("Approved by on-call@example.com")
        await expect(page.locator(".answered .state")).to_have_text("verified")

        await page.get_by_role("link", name="Release").click()
        await confirm(page, "validates the node")
        released = await drill.result(page.url.rpartition("/")[2])
        assert (released.details["release"]["by"], node.unschedulable) == ("on-call@example.com", False)
        assert [cookie["secure"] for cookie in await context.cookies()] == [True]


async def test_after_a_storm_the_board_names_what_waits_until_it_is_started_or_discarded(
    drill, fleet, open_gateway, page
):
    names = [fleet.add_vm(f"gpu-{n}", local_ssds=0).name for n in range(25)]
    await drill.serve(mode="approve")
    http = await open_gateway()
    await http.post(ALERTS, json=group(*names))
    await page.set_viewport_size(PHONE)
    await page.goto(str(http.base_url))
    await reloaded_until(page, page.get_by_role("link", name="Resume"))
    await reloaded_until(page, page.locator("#stopped-sim", has_text="25 faults with no run"))
    await expect(page.locator("#stopped-sim")).to_contain_text("gpu-24")
    assert (await page.locator(".banner.bad").last.inner_text()).lower().count("breaker tripped") == 1

    await page.get_by_role("link", name="Resume").click()
    await page.get_by_label("Your name").fill("on-call")
    await confirm(page, "Stopped faults stay stopped")
    await page.get_by_role("link", name="Back to the fleet").click()
    await page.get_by_role("link", name="Start them").click()
    await page.get_by_label("Machines").fill("gpu-7\n")
    await confirm(page, "gets its run")
    await expect(page.locator("main")).to_contain_text("Started 1 fault on 1 machine, as on-call.")
    await page.get_by_role("link", name="Back to the fleet").click()
    await page.get_by_role("link", name="Discard them").click()
    await confirm(page, "24 faults")
    await expect(page.locator("main")).to_contain_text("Discarded 24 faults on 24 machines")

    await page.goto(str(http.base_url))
    await reloaded_until(page, page.locator(".question[data-name=gpu-7]"))
    await page.locator(".question").get_by_role("link", name="gpu-7").click()
    await page.get_by_role("link", name="Cancel the run").click()
    await page.get_by_label("Keep it out").check()
    await confirm(page, "goes back into service as it is")
    assert ending(await drill.result(page.url.rpartition("/")[2])) == ("stopped", "cancelled", "held")
    assert fleet.writes() == []


async def test_what_holds_no_node_needs_a_person_until_it_is_dismissed_and_a_run_is_retried(
    drill, fleet, open_gateway, page
):
    await drill.serve()
    http = await open_gateway()
    first = await drill.client.run(GpuFault(target=fleet.add_vm("gpu-1", local_ssds=0).path, xid=999))
    await http.post(ALERTS, json=group(f"no-{drill.queue[-12:]}"))
    await page.goto(f"{http.base_url}/runs/{first.run_id}")
    execution = (await drill.client.status(first.run_id)).execution
    await page.get_by_role("link", name="Retry").click()
    await page.get_by_label("Your name").fill("on-call")
    await confirm(page, "Nothing is sent twice")
    assert (await drill.result(first.run_id)).details["retry"] == {"execution": execution, "by": "on-call"}
    name = (await drill.client.status(first.run_id)).name

    await page.goto(str(http.base_url))
    await reloaded_until(page, page.locator(f'a[href*="{name[-8:]}"]', has_text="Dismiss"))
    await reloaded_until(page, page.locator("#needs", has_text="unknown target"))
    for left in ("2need a person", "1needs a person"):
        await expect(page.locator(".tile").first).to_have_text(left)
        await page.get_by_role("link", name="Dismiss").first.click()
        await confirm(page, "Nothing is done to any machine")
        await page.get_by_role("link", name="Back to the fleet").click()
    await expect(page.locator("#calm")).to_be_visible()

    await page.get_by_role("link", name="Pause").click()
    await page.get_by_label("Why").fill("change freeze")
    await confirm(page, "No drain, restart or repair will begin")
    await page.get_by_role("link", name="Back to the fleet").click()
    await reloaded_until(page, page.get_by_text("on-call paused the fleet"))
