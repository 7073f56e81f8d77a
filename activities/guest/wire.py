"""How the agent travels, and how its reply comes back, over a command's stdin or in its arguments.

Nothing is installed in the guest: the command is constant, and the code and the request follow as data.
"""

import ast
import base64
import json
import zlib
from collections.abc import Mapping
from functools import cache
from importlib import resources
from typing import Any

from fleetmend.activities.errors import Permanent, Transient

_PACKAGE = "fleetmend.activities.guest.agent"
_MARK = "fleetmend-reply:"

_LOADER = """
import importlib.util
class Loader:
    def find_spec(self, name, path=None, target=None):
        if name in parcel["modules"]:
            return importlib.util.spec_from_loader(name, self, is_package=True)
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        exec(compile(parcel["modules"][module.__name__], module.__name__, "exec"), vars(module))
if sys.version_info < (3, 8):
    sys.stderr.write("python3 is " + sys.version.split()[0])
    sys.exit(127)
sys.meta_path.insert(0, Loader())
"""
_ANSWER = f"""
from {_PACKAGE}.main import answer
print("\\n{_MARK}" + json.dumps(answer(parcel["request"])))
"""
_CARRY_OUT = f"""
from {_PACKAGE}.foreground import carry_out
carry_out(parcel["request"], sys.argv[2])
"""

# -I and -S keep the guest's own modules out; UTF-8 mode names files alike in every locale.
_PYTHON = ("python3", "-I", "-S", "-X", "utf8", "-c")
COMMAND = (*_PYTHON, 'import json, sys; parcel = json.load(sys.stdin); exec(parcel["loader"])')
_FROM_ARGUMENT = (
    "import base64, json, sys, zlib; "
    'parcel = json.loads(zlib.decompress(base64.b64decode(sys.argv[1]))); exec(parcel["loader"])'
)
NO_PYTHON = 127


def pack(request: Mapping[str, object]) -> bytes:
    return _parcel(request, _ANSWER)


def foreground_command(request: Mapping[str, object], reply_file: str) -> list[str]:
    """Compressed, because Linux allows an argument 128 KiB and every look at a Job fetches it again."""
    parcel = base64.b64encode(zlib.compress(_parcel(request, _CARRY_OUT), 9)).decode()
    return [*_PYTHON, _FROM_ARGUMENT, parcel, reply_file]


def unpack(output: bytes) -> dict[str, Any] | None:
    """The reply among whatever a login script prints, or None. Raises the error that a reply carries."""
    _, found, rest = output.rpartition(_MARK.encode())
    line, complete, _ = rest.partition(b"\n")
    if not (found and complete):
        return None
    reply: dict[str, Any] = json.loads(line)
    if "error" in reply:
        raise error_in(reply)
    return reply


def error_in(reply: Mapping[str, Any]) -> Transient | Permanent:
    error = reply["error"]
    kind = Transient if error["transient"] else Permanent
    return kind(error["reason"], error["message"], fix=error["fix"])


def _parcel(request: Mapping[str, object], entry: str) -> bytes:
    return json.dumps({"loader": _LOADER + entry, "modules": _modules(), "request": request}, sort_keys=True).encode()


@cache
def _modules() -> dict[str, str]:
    parts = _PACKAGE.split(".")
    modules = {".".join(parts[: depth + 1]): "" for depth in range(len(parts))}
    for file in resources.files(_PACKAGE).iterdir():
        if file.name.endswith(".py") and file.name != "__init__.py":
            modules[f"{_PACKAGE}.{file.name.removesuffix('.py')}"] = _without_prose(file.read_text(encoding="utf-8"))
    return modules


def _without_prose(source: str) -> str:
    """Docstrings compress badly, and the whole agent must fit in one argument. Every line keeps its number."""
    lines = source.split("\n")
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str):
            first, last = node.lineno - 1, node.end_lineno or node.lineno
            lines[first:last] = [lines[first][: node.col_offset] + '""', *[""] * (last - first - 1)]
    return "\n".join(lines)
