"""Names, flags, config keys and routes change only on purpose, and the manual's links lead somewhere."""

import asyncio
import re

import pytest

from tests.compatibility.reference import FILES, FOLDER

ROOT = FOLDER.parents[1]


@pytest.mark.parametrize("name", FILES)
async def test_public_surface_is_as_pinned(name):
    made = await asyncio.to_thread(FILES[name])

    pinned = (FOLDER / name).read_text(encoding="utf-8")
    assert made.splitlines() == pinned.splitlines(), "If no released program breaks by this, run scripts/reference."


def anchors(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose)}


def test_every_link_in_the_manual_leads_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")

    assert broken == []
