"""Turn a fluentd configuration that sends S3 uploads to BigQuery into a `route-files` pipeline."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from towpath.errors import ConfigError
from towpath.importers.blocks import Blocks
from towpath.importers.embulk_text import text_of
from towpath.importers.options import Line, Options

_TYPES = {"string": "string", "integer": "integer", "float": "float", "bool": "boolean"}
_GROUP = re.compile(r"\\.|\[(?:\\.|[^]])*\]|\(\?:[^()]*\)|\((?:\?<\w+>)?((?:\\.|\[(?:\\.|[^]])*\]|[^()])*)\)")


def files_in(folder: Path) -> list[Path]:
    return sorted(folder.rglob("*.conf"))


def _sections(path: Path) -> dict[str, Any]:
    """Parse the file. A section is a mapping, with its argument under "" and its own sections as lists, by name."""
    stack: list[tuple[str, dict[str, Any]]] = [("", {})]
    for number, line in enumerate(map(str.strip, text_of(path).splitlines()), 1):
        if not line or line.startswith("#") or line.isdecimal():  # the last is a line number, pasted from a page
            continue
        if line == f"</{stack[-1][0]}>":
            stack.pop()
        elif found := re.fullmatch(r"<(\w+)\s*(.*)>", line):
            stack[-1][1].setdefault(f"<{found[1]}>", []).append(section := {"": found[2]} if found[2] else {})
            stack.append((found[1], section))
        elif found := re.fullmatch(r"""(@?\w+)\s*(?:"(.*)"|'(.*)'|(.*?))(?:\s+#.*)?""", line):
            value = re.sub(r"""#\{ENV\[['"](\w+)['"]\]\}""", r"${\1}", found[2] or found[3] or found[4] or "")
            if "#{" in value:
                raise ConfigError(f"line {number}: it has Ruby code other than ENV[...]. Put the value in.")
            stack[-1][1][found[1]] = value
        else:
            raise ConfigError(f"line {number} is not fluentd's syntax.")
    if len(stack) > 1:
        raise ConfigError(f"<{stack[-1][0]}> is never closed.")
    return stack[0][1]


def _one(options: Options, key: str) -> Options:
    if len(found := options.each(key)) != 1:
        options.refuse(key, "there must be exactly one")
    return found[0]


def pipelines(path: Path, state: Path | None, blocks: Blocks, report: dict[str, Line]) -> Iterator[dict[str, Any]]:
    options = Options(_sections(path), "", report)
    source = _source(_one(options, "<source>"), blocks)
    rules, outputs = [], []
    for each in options.each("<match>"):
        each.drop("@id @log_level")
        if each.text("@type") == "null":
            each.change("", "Its files match no route, and fail the run. Keep them out with `source.path`.")
        elif each.choice("@type", {"rewrite_tag_filter": True, "bigquery_insert": False, "bigquery_load": False}):
            each.keep("")
            rules += each.each("<rule>")
        else:
            outputs.append((each, _warehouse(each, blocks)))
    parsers = [(each.text(""), _reading(each)) for each in options.each("<filter>")]
    routes = []
    for at, rule in enumerate(rules):
        # The first rule that matches takes a key, even if its tag then leads nowhere.
        unless = "".join(f"(?!.*?(?:{re.sub(r'[(][?]<[A-Za-z_]+>', '(', _pattern(each))}))" for each in rules[:at])
        for route in (each for tags, reading in parsers for each in _routes(rule, tags, reading, outputs)):
            routes.append(route | {"match": f"^{unless}.*?(?:{route['match']})"} if unless else route)
    if not routes:
        options.refuse("<match>", "no rewrite_tag_filter rule leads through a parser filter to BigQuery")
    options.change("<filter>", "A file whose tag has no parser matches no route, and fails the run by name.")
    options.drop("<system>")
    options.change("schedule", "Every minute, paused. Set `paused: false` once fluentd is off, and name an `alert`.")
    options.finish()
    schedule = {"schedule": "* * * * *", "paused": True, "alert": "none"}
    yield {"flow": "route-files", **schedule, "source": source, "routes": routes}


def _source(options: Options, blocks: Blocks) -> dict[str, Any]:
    options.choice("@type", {"s3": None})
    aws = blocks.aws(options, "aws_key_id", "aws_sec_key", "s3_region", "s3_endpoint")
    store = blocks.s3(options.text("s3_bucket"), aws)
    queue = _one(options, "<sqs>")
    queue.drop("wait_time_seconds retry_error_interval")
    queue.forbid("skip_delete")
    if not options.flag("add_object_metadata"):
        options.change("add_object_metadata", "Without it fluentd has no s3_key to route by. It is taken as meant.")
    options.drop("tag store_as check_apikey_on_start force_path_style @id @log_level")
    name = queue.text("queue_name")
    return {"store": store, "queue": blocks.add(f"sqs-{name}", "sqs-queue", queue=name, credentials=aws)}


def _warehouse(options: Options, blocks: Blocks) -> str:
    options.change("@type", "Load jobs and one transaction. A message is deleted only after it.")
    options.drop(
        "fetch_schema auto_create_table <buffer> insert_id_field request_timeout_sec request_open_timeout_sec location"
    )
    options.drop("schema schema_path", "An existing table keeps its schema. A new one takes the route's.")
    options.drop("ignore_unknown_values skip_invalid_rows", "A row that the table cannot hold fails its file.")
    if "%" in options.text("table"):
        options.refuse("table", "a route's table cannot depend on the time. Use one partitioned table")
    for key in ("", "dataset"):
        options.keep(key)
    return blocks.add("bigquery", "bigquery-warehouse", gcp_credentials=blocks.google(options))


def _reading(options: Options) -> dict[str, Any]:
    options.choice("@type", {"parser": None})
    options.choice("key_name", {"message": None})
    options.forbid("reserve_data")
    parser = _one(options, "<parse>")
    if not (delimiter := parser.choice("@type", {"csv": ",", "tsv": "\t", "json": None})):
        return {"format": {"type": "jsonl"}}
    types = dict(re.findall(r"([^,:\s]+):([^,\s]+)", parser.text("types", "")))
    if set(types.values()) - _TYPES.keys():
        parser.refuse("types", f"only {', '.join(_TYPES)} can be carried over")
    format = {
        "header": False,
        "delimiter": parser.text("delimiter", delimiter),
        "quote": "none" if delimiter == "\t" else None,
        "trim": True,
        "keep_empty": delimiter == "\t" and not parser.flag("null_empty_string"),
    }
    parser.flag("null_empty_string")
    parser.change("@type", "Spaces around fields are removed, and every line must have every field.")
    names = re.findall(r'[^,\s"\[\]]+', parser.text("keys"))
    return {"format": format, "columns": [{"name": name, "type": _TYPES[types.get(name, "string")]} for name in names]}


def _fixed_parts(patterns: str, tag: list[str]) -> dict[str, str] | None:
    """Return what each $N of the tag must be for the pattern to match it, or None if it cannot match."""
    pattern = patterns.split(".")
    if pattern[-1] == "**":
        pattern = pattern[:-1] + ["*"] * (len(tag) - len(pattern) + 1)
    fixed = [(part, want) for want, part in zip(pattern, tag, strict=False) if want != "*"]
    if len(pattern) != len(tag) or any(part != want for part, want in fixed if "$" not in part):
        return None
    return {part: want for part, want in fixed if "$" in part}


def _pattern(rule: Options) -> str:
    return re.sub(r"^/(.*)/$", r"\1", rule.text("pattern")).replace(r"\z", r"\Z")


def _routes(
    rule: Options, tags: str, reading: dict[str, Any], outputs: list[tuple[Options, str]]
) -> Iterator[dict[str, Any]]:
    rule.choice("key", {"s3_key": None})
    rule.forbid("invert")
    tag, pattern = rule.text("tag").split("."), _pattern(rule)
    if not all(re.fullmatch(r"\$\d|[\w-]+", part) for part in tag) or re.search(r"\{|\*\*\.", tags):
        rule.refuse("tag", "each part must be a word or one $N, and a filter's pattern plain words, * and a last **")
    for fixed in (found for each in tags.split() if (found := _fixed_parts(each, tag)) is not None):
        for output, block in outputs:
            wanted = output.text("")
            more = _fixed_parts(wanted, tag)
            if more is None and (more := _fixed_parts(re.sub(r"\*$", "**", wanted), tag)) is not None:
                output.change("", "In fluentd * matches one part of a tag, and this tag has more. It is taken as **.")
            if more is not None and all(fixed.get(part, want) == want for part, want in more.items()):
                parts = [(fixed | more).get(part) or re.sub(r"\$(\d)", r"{part\1}", part) for part in tag]
                table = _with_parts(f"{output.text('dataset')}.{output.text('table')}", parts)
                destination = {"database": block, "table": table, "mode": "append"}
                yield {"match": _with_groups(pattern, fixed | more), **reading, "destination": destination}


def _with_parts(name: str, parts: list[str]) -> str:
    for at in range(-len(parts), len(parts)):
        name = name.replace(f"${{tag[{at}]}}", parts[at])
    return name


def _with_groups(pattern: str, fixed: dict[str, str]) -> str:
    """Each group becomes the word that it must match, or else gets a name."""
    numbers = iter(range(1, 100))

    def group(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        number = next(numbers)
        return re.escape(fixed[f"${number}"]) if f"${number}" in fixed else f"(?P<part{number}>{found[1]})"

    return _GROUP.sub(group, pattern)
