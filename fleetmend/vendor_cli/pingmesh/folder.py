"""Finds and reads the pingmesh files that someone copied into a folder. Of a log, only the end is read."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from fleetmend.contracts.text import some
from fleetmend.decoding import encoding_of, saved_text
from fleetmend.diagnosis.pingmesh.csv_results import read_csv
from fleetmend.diagnosis.pingmesh.faults import DEVICES_PREFIX, PUBLIC_FAULT_KEY, SUMMARY, Isolation, isolations_in
from fleetmend.diagnosis.pingmesh.logs import bytes_wanted, read_log
from fleetmend.diagnosis.pingmesh.results import NodeResults
from fleetmend.diagnosis.pingmesh.sorting import CopiedCsv
from fleetmend.diagnosis.pingmesh.topology import Topology, UnreadableResults, nodes_meant, parse_topology
from fleetmend.documents import BoundedLoader, load_json

_ROTATED = r"-\d{4}-\d\d-\d\d[Tt]\d\d-\d\d-\d\d\.\d{3}"
_LOG = re.compile(rf"(?P<node>.+?)({_ROTATED})?\.log", re.IGNORECASE)
_CSV = re.compile(r"(?P<stem>.+)\.csv(-bak)?", re.IGNORECASE)
_POD_FOLDER = re.compile(r"super-pod-(\d+)")
_BESIDE_THE_RESULTS = re.compile(r"ping_list_.*\.json|cathelper\.conf|network_fault\.json")
_DOCUMENTS = (".yaml", ".yml", ".json")
_LARGEST_SUPER_POD = 48
_LARGEST_FILE = 8 << 20


@dataclass
class Folder:
    root: Path
    logs: list[NodeResults] = field(default_factory=list)
    csvs: list[CopiedCsv] = field(default_factory=list)
    topologies: dict[str, Topology] = field(default_factory=dict)
    isolations: dict[str, list[Isolation]] = field(default_factory=dict)
    """By file, for each that holds a ConfigMap of faults."""
    skipped: dict[str, str] = field(default_factory=dict)
    """By file: why."""

    @property
    def servers(self) -> dict[str, int]:
        return {name: node.server for topology in self.topologies.values() for name, node in topology.nodes.items()}

    def name(self, path: Path) -> str:
        return str(path.relative_to(self.root))

    @contextmanager
    def skipping(self, path: Path) -> Iterator[None]:
        try:
            yield
        except UnreadableResults as error:
            self.skipped[self.name(path)] = str(error)
        except OSError as error:
            self.skipped[self.name(path)] = f"{Path(error.filename or path).name} cannot be read: {error.strerror}."


def read_folder(given: Path, rounds: int) -> Folder:
    folder = Folder(given if given.is_dir() else given.parent)
    logs: dict[str, list[Path]] = defaultdict(list)
    csvs: dict[Path, list[Path]] = defaultdict(list)
    for path in _files(folder) if given.is_dir() else [given]:
        with folder.skipping(path):
            if not path.is_file():
                raise UnreadableResults("It is not a regular file.")
            if log := _LOG.fullmatch(path.name):
                logs[log["node"]].append(path)
            elif csv := _CSV.fullmatch(path.name):
                csvs[path.with_name(csv["stem"])].append(path)
            elif _BESIDE_THE_RESULTS.fullmatch(path.name):
                continue
            elif path.suffix.lower() in _DOCUMENTS:
                _read_documents(folder, path)
            elif path.suffix.lower() in (".gz", ".tgz", ".zip", ".tar", ".xz"):
                raise UnreadableResults("It is an archive. Unpack it first.")
            else:
                raise UnreadableResults("Its name is not that of a pingmesh log, CSV or ConfigMap.")
    for node, paths in _by_node(folder, logs).items():
        _read_logs(folder, node, paths, bytes_wanted(_LARGEST_SUPER_POD, rounds))
    for stem, paths in csvs.items():
        _read_csvs(folder, stem, paths)
    return folder


def _files(folder: Folder) -> Iterator[Path]:
    def note(error: OSError) -> None:
        with folder.skipping(Path(error.filename)):
            raise error

    for parent, folders, names in os.walk(folder.root, onerror=note):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def _by_node(folder: Folder, logs: dict[str, list[Path]]) -> dict[str, list[Path]]:
    """People name a copy after the host as they know it, which need not be as Kubernetes does."""
    nodes = folder.servers
    placed: dict[str, list[Path]] = defaultdict(list)
    for typed, paths in logs.items():
        meant = nodes_meant(typed, nodes) or [typed.strip().lower()]
        if len(meant) == 1:
            placed[meant[0]] += paths
        else:
            why = f"{typed} could be any of {some(meant)}. Name the file after its node in full."
            folder.skipped |= dict.fromkeys(map(folder.name, paths), why)
    return placed


def _log_of(folder: Folder, node: str, path: Path, data: bytes) -> NodeResults:
    results, server = read_log(node, data), folder.servers.get(node)
    guessed = re.sub(f"{_ROTATED}$", "", path.stem) != node
    if guessed and server is not None and results.server not in (None, server):
        raise UnreadableResults(
            f"Its name suggests {node}, which is server {server}, but it is the log of server {results.server}."
        )
    return results


def _read_logs(folder: Folder, node: str, paths: list[Path], wanted: int) -> None:
    current = [path for path in paths if not re.search(f"{_ROTATED}$", path.stem)]
    backups = [path for path in paths if path not in current]
    copies: dict[Path, NodeResults] = {}
    for newest in current or [max(backups, key=lambda path: path.name)]:
        # With several copies of a node's log, a backup belongs to the copy that it lies beside.
        older = {path.name: path for path in backups if len(current) < 2 or path.parent == newest.parent}
        older.pop(newest.name, None)
        with folder.skipping(newest):
            data = _tail(newest, wanted)
            for name in sorted(older, reverse=True):
                if len(data) >= wanted:
                    break
                with folder.skipping(older[name]):
                    data = _tail(older[name], wanted - len(data)) + data
            copies[newest] = _log_of(folder, node, newest, data)
    if copies:
        chosen = max(copies, key=lambda path: at.timestamp() if (at := copies[path].last_line_at) else 0)
        folder.logs.append(copies.pop(chosen))
        folder.skipped |= {folder.name(path): f"{folder.name(chosen)} is used for this node." for path in copies}


def _read_csvs(folder: Folder, stem: Path, paths: list[Path]) -> None:
    oldest_first = sorted(paths, reverse=True)
    server = stem.name.removeprefix("ping_result_")
    node = f"server-{server}" if server.isdigit() else stem.name
    readable = []
    for path in oldest_first:
        with folder.skipping(path):
            data = _whole(path)
            if read_csv(node, data).server is None and len(paths) == 1:
                raise UnreadableResults("It has no rows.")
            readable.append(data)
    results = read_csv(node, *readable)
    if results.server is not None:
        pod = _POD_FOLDER.fullmatch(stem.parent.resolve().name)
        folder.csvs.append(CopiedCsv(folder.name(oldest_first[-1]), results, pod[1] if pod else None))


def _read_documents(folder: Folder, path: Path) -> None:
    data = _whole(path)
    try:
        documents = [load_json(data)] if path.suffix.lower() == ".json" else list(yaml.load_all(data, BoundedLoader))
    except (ValueError, yaml.YAMLError) as error:
        raise UnreadableResults(f"It is not valid {path.suffix[1:].upper()}: {' '.join(str(error).split())}") from None
    items = [item for document in documents for item in _items(document) if isinstance(item, dict)]
    topologies = [json.dumps(item, default=str) for item in items if "SuperPodID" in item]
    config_maps = [item for item in items if item.get("kind") == "ConfigMap" and isinstance(item.get("data"), dict)]
    if not topologies and not config_maps:
        raise UnreadableResults("It holds neither a ConfigMap with data nor a SuperPoD's topology.")
    for item in config_maps:
        if "superPodDevice" in item["data"]:
            topologies.append(str(item["data"]["superPodDevice"]))
        elif _holds_faults(item):
            with folder.skipping(path):
                found = _isolations(item)
                folder.isolations.setdefault(folder.name(path), []).extend(found)
    for text in topologies:
        with folder.skipping(path):
            topology = parse_topology(text)
            if folder.topologies.setdefault(topology.super_pod, topology) != topology:
                raise UnreadableResults(f"Another file has a different topology of SuperPoD {topology.super_pod}.")


def _holds_faults(config_map: dict[str, Any]) -> bool:
    metadata = config_map.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    return isinstance(name, str) and (
        PUBLIC_FAULT_KEY in config_map["data"] or name.startswith((SUMMARY, DEVICES_PREFIX))
    )


def _isolations(config_map: dict[str, Any]) -> list[Isolation]:
    try:
        return isolations_in(config_map)
    except ValueError as error:
        raise UnreadableResults(f"In it, {error}.") from None


def _items(document: Any) -> list[Any]:
    """kubectl wraps several objects in a List."""
    items = document.get("items") if isinstance(document, dict) else None
    return items if isinstance(items, list) else [document]


def _whole(path: Path) -> bytes:
    if path.stat().st_size > _LARGEST_FILE:
        raise UnreadableResults("It is far larger than any of pingmesh's CSVs or ConfigMaps.")
    return _tail(path, _LARGEST_FILE)


def _tail(path: Path, wanted: int) -> bytes:
    with path.open("rb") as file:
        encoding = encoding_of(file.read(4))
        width = len(" ".encode(encoding))
        file.seek(max(file.seek(0, os.SEEK_END) // width - wanted, 0) * width)
        data = file.read()
    return data if encoding == "utf-8" else saved_text(data, "replace", encoding=encoding).encode()
