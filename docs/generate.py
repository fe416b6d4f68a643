"""Writes reference.md from the pipeline models and the command's parser."""

import argparse
import json
from pathlib import Path

from pydantic import TypeAdapter

from towpath.cli.main import parser
from towpath.config.files import FLOWS, AnyPipeline

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """# Reference

Every [key of a pipeline file](#every-flow) and every [command](#commands). `docs/generate.py` writes this page from
the code.
"""
WORDS = {"string": "text", "integer": "number", "boolean": "true or false", "object": "mapping"}


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def kind_of(field):
    if "$ref" in field:
        name = field["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if choices := field.get("anyOf") or field.get("oneOf"):
        return " or ".join(dict.fromkeys(kind_of(each) for each in choices if each.get("type") != "null"))
    if "enum" in field:
        return ", ".join(f"`{each}`" if each.strip() else "a space" for each in field["enum"])
    return f"list of {kind_of(field['items'])}" if field["type"] == "array" else WORDS[field["type"]]


def keys(title, about, model, names):
    def default(name):
        value = model["properties"][name].get("default")
        if name in model.get("required", ()):
            return "required"
        if value is None or value == "" or isinstance(value, list | dict):
            return ""
        return f"`{value if isinstance(value, str) else json.dumps(value)}`"

    fields = {name: model["properties"][name] for name in names}
    rows = [[f"`{name}`", kind_of(each), default(name), each["description"]] for name, each in fields.items()]
    return f"## {title}\n\n{about}\n\n{table(['Key', 'Holds', 'Default', 'Meaning'], rows)}"


def pipeline_sections():
    models = TypeAdapter(AnyPipeline).json_schema()["$defs"]
    flows = {flow: models.pop(model.__name__) for flow, model in FLOWS.items()}
    first = next(iter(flows.values()))
    shared = [name for name in first["properties"] if all(name in each["properties"] for each in flows.values())]
    about = f"`flow` is one of {', '.join(f'[`{flow}`](#{flow})' for flow in flows)}."
    yield keys("Every flow", about, first, [name for name in shared if name not in ("flow", "name")])
    for flow, model in flows.items():
        yield keys(flow, model["description"], model, [name for name in model["properties"] if name not in shared])
    for name, model in models.items():
        yield keys(name, " ".join(model.get("description", "").split()), model, model["properties"])


def command_rows(command):
    groups = [each for each in command._actions if isinstance(each, argparse._SubParsersAction)]
    for each in groups[0].choices.values() if groups else ():
        yield from command_rows(each)
    if not groups:
        usage = " ".join(command.format_usage().split()[1:]).replace(" [-h]", "")
        flags = [each for each in command._actions if each.option_strings and each.dest not in ("help", "blocks")]
        notes = [f"`{each.option_strings[0]}`: {each.help % vars(each)}" for each in flags]
        yield [f"`{usage}`", "<br>".join([command.description, *notes])]


def page():
    commands = table(["Command", "Does"], command_rows(parser()))
    heading = "## Commands\n\n[Commands](commands.md) has their output and exit statuses.\n"
    return "\n".join([INTRODUCTION, *pipeline_sections(), heading, commands])


if __name__ == "__main__":
    PAGE.write_text(page())
