"""A run's status as Markdown, for Temporal's UI."""

import json
import re

from fleetmend.contracts.durations import moment
from fleetmend.contracts.results import Gate, RunStatus


def _plain(text: str) -> str:
    escaped = re.sub(r"([\\\[\]<>*])", r"\\\1", text)
    # A physical host is wider than the UI's pane, which would cut off the part that tells hosts apart.
    return re.sub(r"(/[0-9a-f]{32})(?=/)", "\\1\u200b", escaped)


def as_markdown(status: RunStatus) -> str:
    heading = (status.outcome or status.phase).replace("_", " ").capitalize()
    parts = [f"### {heading}", _plain(status.summary)]
    if status.gate:
        parts += _question(status.gate)
    if status.next_step:
        parts.append(f"**Next:** {_plain(status.next_step)}")
    parts.append(f"Target: {_plain(status.target)} · pool: {status.pool or 'not known'} · node: {status.node_state}")
    return "\n\n".join(parts)


def _question(gate: Gate) -> list[str]:
    answer = json.dumps({"by": "YOUR NAME", "note": "WHY", "gate": gate.id})
    return [
        *([f"**{_plain(gate.doubt)}**"] if gate.doubt else []),
        f"- **Machine:** {_plain(gate.identity)}\n"
        f"- **Data at risk:** {_plain(gate.data_at_risk)}\n"
        f"- **Answer by:** {moment(gate.expires_at)}. Silence is a no.",
        "To answer here: More Actions, Send an Update, `approve` or `reject`, and paste this.",
        f"```\n{answer}\n```",
    ]
