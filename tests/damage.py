"""What happens to text on its way to a parser. Junk is never a good value, so a right answer can still be told."""

import json
import random
import re
from dataclasses import dataclass

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

seeded = settings(
    max_examples=50, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

JUNK = ("²", "x٣", "\0", "\ufffd", "\u2028?", "?" + "9" * 5000, "9" * 5000, "nan", "1e999", '"', "(", "<", "[" * 2000)
WRONG_VALUES = (None, True, -1, 1.5, 10**400, float("inf"), "", "²", "\ud800", [], [[]], [None], {}, {"a": {}})


@dataclass(frozen=True)
class Damage:
    """Placed by a seed, since Hypothesis's own numbers would mostly hit the first line."""

    kind: str
    seed: int

    def __call__(self, text):
        chance, lines = random.Random(self.seed), text.splitlines(keepends=True)
        if self.kind == "cut":
            return text[: chance.randrange(len(text))]
        if self.kind in ("drop", "double"):
            place = chance.randrange(len(lines))
            lines[place] *= 2 if self.kind == "double" else 0
            return "".join(lines)
        words = [*re.finditer(r"\d+(?:\.\d+)?" if self.kind == "number" else r"[^\W\d]+", text)] or [re.match("", text)]
        word = chance.choice(words)
        return text[: word.start()] + chance.choice(JUNK) + text[word.end() :]


seeds = st.integers(0, 2**32)
damages = st.builds(Damage, st.sampled_from(["cut", "drop", "double", "number", "word"]), seeds)


def free_text(*fragments, most=6):
    """What a person might type, and what looks like the text around it."""
    return st.lists(st.sampled_from([*fragments, *' ,()[]=@%"é']), max_size=most).map("".join)


def with_wrong_values(document):
    """As JSON, once for each wrong value in each place."""
    root = json.loads(json.dumps([document]))
    for holder, key in list(places(root)):
        was = holder[key]
        for holder[key] in WRONG_VALUES:
            yield json.dumps(root[0])
        holder[key] = was


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])
