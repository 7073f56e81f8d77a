"""A browser's requests, without the browser."""

import re

from tests.drill import eventually
from tests.workers.gateway.support import TOKENS

HTML = {"Accept": "text/html"}


def hidden_fields(reply):
    return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', reply.text))


async def sign_in(http, caller, **form):
    fields = hidden_fields(await http.get("/", headers=HTML))
    return await http.post("/sign-in", data=fields | {"token": TOKENS.get(caller, caller)} | form, headers=HTML)


async def board_with(http, *texts):
    async def shown():
        text = (await http.get("/", headers=HTML)).text
        return text if all(wanted in text for wanted in texts) else None

    return await eventually(shown)
