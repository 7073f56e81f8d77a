"""Makes docs/board.png from runs on a simulated fleet: `python -m tests.workers.gateway.board.screenshot [FOLDER]`.

FOLDER gets more views to look at: whole pages, at a phone's width and in the dark.
"""

import asyncio
import secrets
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import google.cloud.compute_v1  # noqa: F401  (loaded now, or the first run would time out while it loads)
import httpx

from fleetmend.client.connection import connect
from fleetmend.config.settings import Config
from fleetmend.simulator import Fleet, Repair
from fleetmend.workers.embedded.server import embedded_server
from fleetmend.workers.gateway.server import running_gateway
from tests import conftest as conftest  # keeps the developer's own fleet and credentials out of reach
from tests.drill import Drill, config_keys, eventually
from tests.workers.gateway.board.browser import LAPTOP, PHONE, chromium, sign_in

PICTURE = Path(__file__).parents[4] / "docs" / "board.png"
SPEEDUP = 360
KEYS = {
    "pool": {"backup": {"policy": "skip"}},
    "deadlines": {"approval": "360d"},
    "alerts": {"correlation": {"window": "1s"}},
    "routes": [{"match": {"alertname": "GpuXidError"}, "runbook": "triage-gpu-fault", "mode": "approve"}],
}


async def stage(drill, url, token):
    """Returns the id of a run that was approved, and has ended."""
    fleet = drill.fleet
    mended = await drill.start(fleet.add_vm("gpu-08"), mode="approve")
    held = await drill.start(fleet.add_vm("gpu-42", repair=Repair(operation_error="INTERNAL_ERROR")))
    await drill.reaches(mended, "awaiting_approval")
    async with httpx.AsyncClient(base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False) as http:
        (await http.post(f"/v1/runs/{mended}/approve", json={"note": "Its job has moved."})).raise_for_status()
        await drill.result(mended)
        await drill.result(held)
        for name in ("gpu-23", "gpu-31"):
            vm = fleet.add_vm(name, reservation="ALL_CAPACITY")
            await drill.reaches(await drill.start(vm), "repairing")
        vm = fleet.add_vm("gpu-17")
        alert = {
            "status": "firing",
            "labels": {"alertname": "GpuXidError", "node": vm.name, "xid": "79"},
            "annotations": {"summary": "GPU 3 has fallen off the bus."},
            "startsAt": datetime.now(UTC).isoformat(),
        }
        (await http.post("/v1/alerts/alertmanager", json={"version": "4", "alerts": [alert]})).raise_for_status()

    async def asks():
        return any(run.gate for run in await drill.client.list())

    await eventually(asks)
    return mended


async def photograph(url, token, run_id, folder):
    async with chromium() as browser:
        page = await browser.new_page(viewport=LAPTOP)
        await page.goto(url)
        if folder:
            await page.screenshot(path=folder / "sign-in.png")
        await sign_in(page, token)
        await page.screenshot(path=PICTURE, clip={"x": 0, "y": 0, "width": LAPTOP["width"], "height": 710})
        for name, path in (
            {"fleet": "/", "run": f"/runs/{run_id}", "report": "/report", "map": "/map"}.items() if folder else ()
        ):
            await page.goto(url + path)
            for size, viewport, colours in (("laptop", LAPTOP, "light"), ("phone", PHONE, "dark")):
                await page.set_viewport_size(viewport)
                await page.emulate_media(color_scheme=colours)
                await page.screenshot(path=folder / f"{name}-{size}.png", full_page=True)


async def main(root, folder):
    token = secrets.token_hex()
    (root / "token").write_text(token)
    gateway = {"listen": 0, "callers": {"on-call": {"token_file": root / "token", "role": "operator"}}}
    with Fleet(root / "fleet", speedup=SPEEDUP, project="training") as fleet:
        async with embedded_server(root / "state"):
            drill = Drill(await connect(Config(state_dir=root / "state")), fleet)
            await drill.serve(**KEYS)
            try:
                async with running_gateway(drill.client, Config(**config_keys(fleet, gateway=gateway, **KEYS))) as url:
                    await photograph(url, token, await stage(drill, url, token), folder)
            finally:
                await drill.stop_worker()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch), Path(sys.argv[1]) if sys.argv[1:] else None))
