"""Turn Embulk configurations into pipelines."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from towpath.importers import embulk_inputs as inputs
from towpath.importers import embulk_outputs as outputs
from towpath.importers.blocks import Blocks
from towpath.importers.draft import Draft
from towpath.importers.embulk_filters import FILTERS
from towpath.importers.embulk_text import Configuration, configurations, documents, text_of
from towpath.importers.options import Line, Options

_INPUTS = {
    **dict.fromkeys(["file", "gcs", "s3"], inputs.files),
    **dict.fromkeys(["postgresql", "redshift", "mysql"], inputs.database),
    "google_spreadsheets": inputs.sheet,
}
_OUTPUTS = {
    "bigquery": outputs.bigquery,
    **dict.fromkeys(["postgresql", "redshift"], outputs.database),
    **dict.fromkeys(["file", "gcs", "s3"], outputs.file),
}


def files_in(folder: Path) -> list[Path]:
    """Return the configurations in a folder. A file whose name starts with _ is only for including."""
    return sorted(each for each in folder.rglob("[!_.]*") if each.suffix in (".yml", ".yaml", ".liquid"))


def pipelines(path: Path, state: Path | None, blocks: Blocks, report: dict[str, Line]) -> Iterator[dict[str, Any]]:
    notes: dict[str, str] = {}
    diff = Options(next(iter(documents(text_of(state))), {}) if state else {}, "--state", report)
    for at, found in enumerate(list(configurations(path, notes))):
        report |= {name: ("changed", note) for name, note in notes.items()}
        options = Options(found.config, f"({at + 1})" if at else "", report)
        pipeline = _pipeline(options, diff.section("in", required=bool(state)), Draft(blocks))
        yield pipeline | _schedule(found, blocks, report)
        diff.drop("out exec filters")
        diff.finish()


def _pipeline(options: Options, state: Options, draft: Draft) -> dict[str, Any]:
    source, destination = options.section("in"), options.section("out")
    read, write = source.choice("type", _INPUTS), destination.choice("type", _OUTPUTS)
    read(source, draft, source.text("type"), state)
    for each in options.each("filters"):
        each.choice("type", FILTERS)(each, draft)
    where = write(destination, draft, destination.text("type"))
    options.drop("exec")
    options.finish()
    return draft.keys | {"filters": draft.filters, "destination": where}


def _schedule(found: Configuration, blocks: Blocks, report: dict[str, Line]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    if found.schedule:
        report["spec.schedule"] = ("changed", "It starts paused. Set `paused: false` once the old job is off.")
        keys = {"schedule": found.schedule, "timezone": found.timezone, "paused": True, "alert": "none"}
    if found.tells_slack:
        report["spec.onExit"] = ("changed", "The `alerts` block. Set SLACK_WEBHOOK_URL.")
        keys["alert"] = blocks.add("alerts", "slack-incoming-webhook", url="${SLACK_WEBHOOK_URL}")
    return keys
