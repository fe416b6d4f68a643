"""Write imported pipelines, their blocks and the report into a project's folder."""

import zlib
from collections.abc import Callable, Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml

from towpath.config.files import pipeline_from
from towpath.config.yaml_text import expanded, read_yaml
from towpath.errors import ConfigError
from towpath.importers.blocks import Blocks
from towpath.importers.options import Line

Importer = Callable[[Path, Path | None, Blocks, dict[str, Line]], Iterator[dict[str, Any]]]


def _tidy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _tidy(each) for key, each in value.items() if each or key == "header"}
    return list(map(_tidy, value)) if isinstance(value, list) else value


def _yaml(content: dict[str, Any]) -> str:
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=116, default_flow_style=None)


def _stamp(body: str) -> str:
    """Return a first line with a checksum, by which a later import can tell that nobody has edited the file."""
    return f"# Imported; see import-report.md. {zlib.crc32(body.encode()):08x}\n"


class Import:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._blocks_file = folder / "blocks/imported.yaml"
        self._blocks = Blocks(read_yaml(self._blocks_file) if self._blocks_file.exists() else {})
        self._written: set[Path] = set()
        self._report_file = folder / "import-report.md"
        earlier = self._report_file.read_text("utf-8") if self._report_file.exists() else ""
        self._report = {each.partition("\n")[0]: each for each in earlier.split("\n## ")[1:]}  # by file

    def add(self, path: Path, importer: Importer, state: Path | None) -> list[Path]:
        """Import one configuration and return the files written. If it is refused, none is written."""
        blocks, verdict = deepcopy(self._blocks), ""
        report: dict[str, Line] = {}
        try:
            files = dict(self._files(path, list(importer(path, state, blocks, report))))
            for file, text in files.items():
                _write(file, text)
            self._blocks = blocks
            verdict = ", ".join(f"Wrote `{each.name}`" for each in files) or "It has nothing to import"
            self._written |= files.keys()
            return list(files)
        except ConfigError as error:
            verdict = f"**Refused.** {error}".rstrip(".")
            raise ConfigError(f"{path}: {error}") from None
        finally:
            rows = [f"| `{option}` | {outcome} | {note} |" for option, (outcome, note) in report.items()]
            table = ["| Option | Outcome | Note |", "|---|---|---|", *rows, ""] if rows else []
            self._report[str(path)] = "\n".join([f"{path}\n\n{verdict}.\n", *table])

    def _files(self, path: Path, pipelines: list[dict[str, Any]]) -> Iterator[tuple[Path, str]]:
        for number, pipeline in enumerate(map(_tidy, pipelines), 1):
            suffix = f"-{number}" if number > 1 else ""
            file = self._folder / f"deployments/{path.name.split('.')[0]}{suffix}.yaml"
            pipeline_from(expanded(pipeline, "", lambda _: "x"), Path(file.name))
            stamp, _, old = file.read_text("utf-8").partition("\n") if file.exists() else (_stamp("").strip(), "", "")
            if file in self._written or _stamp(old).strip() != stamp:
                raise ConfigError(f"{file} is taken, by another import or by edits. Rename or remove one.")
            yield file, _stamp(body := _yaml(pipeline)) + body

    def finish(self) -> Path:
        if self._blocks.entries:
            _write(self._blocks_file, _yaml(self._blocks.entries))
        _write(self._report_file, "\n## ".join(["# Import report\n", *self._report.values()]))
        return self._report_file


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}.") from None
