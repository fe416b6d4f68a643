"""Compile a project's folder into Dataform's graph of actions."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from towpath.dataform.actions import reachable
from towpath.dataform.packages import installed, manifest, wanted_by
from towpath.dataform.protos import ROOT, compile_requests
from towpath.dataform.scripts import without_slash_comments
from towpath.errors import ConfigError

MOST_SECONDS = 60
MOST_MEGABYTES = 1_024
_READ = (".js", ".cjs", ".json", ".sqlx", ".sql", ".yaml", ".yml", ".md", ".ipynb")
_CONFIG_WITH_COLON = re.compile(r"^(\s*config)\s*:\s*\{", re.MULTILINE)
_SQL = ("query", "incrementalQuery", "queries", "preOps", "postOps", "incrementalPreOps", "incrementalPostOps")


@dataclass(frozen=True)
class Compiled:
    graph: dict[str, Any]  # as `dataform compile --json` prints it
    warnings: list[str]


def compile_project(project: Path, variables: Mapping[str, str] = {}, core_version: str | None = None) -> Compiled:
    packages = installed(project, core_version)
    files, warnings = dict(_texts(project)), []
    for name, text in files.items():
        if name.endswith(".sqlx") and not re.search(r"^\s*config\s*\{", text, re.M) and _CONFIG_WITH_COLON.search(text):
            files[name] = _CONFIG_WITH_COLON.sub(r"\1 {", text, count=1)
            warnings.append(f"{name}: `config : {{` is read as `config {{`. Dataform itself would make no table of it.")
    requests = compile_requests([name for name in files if "/" in name], variables)
    files |= _package_texts(packages, wanted_by(project, core_version))
    graph = _in_sandbox({"files": files, **requests}, project)
    errors = graph.get("graphErrors", {}).get("compilationErrors", [])
    faults = [f"{project / each.get('fileName', '')}: {_brief(each)}" for each in errors]
    for action in (each for kind in ("tables", "operations", "assertions") for each in graph.get(kind, [])):
        written = {key: action[key] for key in _SQL if key in action}
        action |= {
            key: without_slash_comments(sql) if isinstance(sql, str) else [*map(without_slash_comments, sql)]
            for key, sql in written.items()
        }
        if any(action[key] != sql for key, sql in written.items()):
            warnings.append(f"{action['fileName']}: `//` is read as a comment. Dataform itself needs `--` in SQL.")
        if "[object Object]" in str(written):
            faults.append(f"{project / action['fileName']}: a ${{...}} gives [object Object]. Name one of its values.")
    if faults:
        raise ConfigError("\n".join(list(dict.fromkeys(faults))[:20]))
    return Compiled(graph, list(dict.fromkeys(warnings)))


def _brief(error: Mapping[str, str]) -> str:
    """Return core's message, with the JSON by which it names an action replaced by `schema.name`."""

    def name(found: re.Match[str]) -> str:
        return ".".join(filter(None, map(json.loads(found[0]).get, ("schema", "name")))) or found[0]

    return re.sub(r'\{(?:"\w+":"[^"]*",?)+(?:"\w+":\w+)?\}', name, error.get("message", ""))[:600]


def _texts(folder: Path, prefix: str = "", *, is_package: bool = False) -> Iterator[tuple[str, str]]:
    for place, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(each for each in folders if each[0] != "." and (is_package or each != "node_modules"))
        inside = os.path.relpath(place, folder).replace(os.sep, "/").removeprefix(".")
        for name in sorted(each for each in names if each.endswith(_READ) and each[0] != "."):
            path = Path(place, name)
            try:
                yield prefix + (f"{inside}/{name}" if inside else name), path.read_bytes().decode("utf-8-sig")
            except UnicodeDecodeError:
                if not is_package:
                    raise ConfigError(f"{path} is not UTF-8 text. Save it with that encoding.") from None
            except OSError as error:
                raise ConfigError(f"{path}: {error.strerror}") from None


def _package_texts(packages: Path, wanted: Iterable[str]) -> dict[str, str]:
    """Read only the packages that the project depends on, since a node_modules may hold thousands of others."""
    names = reachable(wanted, lambda name: manifest(packages / name).get("dependencies", {}))
    return dict(each for name in names for each in _texts(packages / name, f"node_modules/{name}/", is_package=True))


def _in_sandbox(given: dict[str, Any], project: Path) -> dict[str, Any]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("sandbox.py")), str(MOST_MEGABYTES * 2**20)]
    try:
        done = subprocess.run(command, input=json.dumps(given).encode(), capture_output=True, timeout=MOST_SECONDS)
    except subprocess.TimeoutExpired:
        raise ConfigError(f"{project} took over {MOST_SECONDS} s to compile. Look for an endless loop.") from None
    if done.returncode == 1:
        raise ConfigError(f"{project} cannot be compiled.", done.stderr.decode(errors="replace")[-600:])
    if done.returncode:
        raise ConfigError(f"{project} needs over {MOST_MEGABYTES:,} MB to compile, which is the limit.")
    reply = json.loads(done.stdout)
    if "fault" in reply:
        raise ConfigError(f"{project}: {reply['fault'].replace(ROOT + '/', '')}")
    return dict(reply["graph"])
