"""Filtering, ordering and paging, which all list methods share."""

import base64
import json
from collections.abc import Mapping
from datetime import datetime

from fleetmend.simulator.gce import filters
from fleetmend.simulator.gce.errors import Json, invalid

NEWEST_FIRST = "creationTimestamp desc"
LARGEST_PAGE = 500


def page(
    items: list[Json], query: Mapping[str, str], fields: frozenset[str], page_size: int | None
) -> tuple[list[Json], str | None]:
    """One page, and the token for the next."""
    order, wanted = query.get("orderBy") or "name", query.get("filter", "")
    if order not in ("name", NEWEST_FIRST):
        raise invalid("orderBy", order, f"Only sorting by name or {NEWEST_FIRST} is supported.")
    matches = filters.parse(wanted, fields)
    if page_size and not query.get("pageToken"):
        return [], _token(order, wanted, "")

    def key(item: Json) -> str:
        if order == "name":
            return str(item["name"])
        created = datetime.fromisoformat(item.get("creationTimestamp") or item["insertTime"])
        return f"{10**14 - round(created.timestamp() * 1000):014} {item['name']}"

    # The token holds the last key, not an offset, so that items coming and going never hide others.
    last = _last_key(query["pageToken"], order, wanted) if query.get("pageToken") else ""
    rest = sorted((item for item in items if key(item) > last and matches(item)), key=key)
    size = min(int(query.get("maxResults", 0)) or LARGEST_PAGE, page_size or LARGEST_PAGE)
    return rest[:size], _token(order, wanted, key(rest[size - 1])) if len(rest) > size else None


def _token(order: str, wanted: str, last: str) -> str:
    return base64.urlsafe_b64encode(json.dumps([order, wanted, last]).encode()).decode()


def _last_key(token: str, order: str, wanted: str) -> str:
    try:
        *request, last = json.loads(base64.urlsafe_b64decode(token))
    except (ValueError, TypeError):
        request, last = [], ""
    if request != [order, wanted]:
        raise invalid("pageToken", token, "The token must come from the same request's previous page.")
    return str(last)
