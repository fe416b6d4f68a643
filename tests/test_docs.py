"""The manual names every key, block type, command and flag, and links only to what exists."""

import argparse
import json
import re
import shlex
from typing import get_args

import pytest
import yaml
from pydantic import BaseModel

from support.project import ROOT
from towpath.blocks.catalog import TYPES
from towpath.cli.main import parser
from towpath.config.files import FLOWS, pipeline_from

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)


def keys_of(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield field.alias or name
            yield from keys_of(field.annotation)
    for each in get_args(annotation):
        yield from keys_of(each)


def usages(command):
    choices = [each.choices for each in command._actions if isinstance(each, argparse._SubParsersAction)]
    if not choices:
        yield command.prog, set(re.findall(r"--[\w-]+", command.format_usage()))
    for each in choices[0].values() if choices else ():
        yield from usages(each)


def test_every_key_and_block_type_is_in_the_manual():
    names = {key for model in FLOWS.values() for key in keys_of(model)} | set(TYPES)
    assert {name for name in names if not re.search(rf"[`.]{name}[`:]", MANUAL)} == set()


def test_the_commands_page_matches_the_commands():
    rows = re.findall(r"^\| `(towpath(?: [a-z]+)+)([^`]*)`", (ROOT / "docs/commands.md").read_text(), re.MULTILINE)
    assert {name: set(re.findall(r"--[\w-]+", flags)) for name, flags in rows} == dict(usages(parser()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_example_in_the_manual_is_valid(tmp_path):
    whole = yaml.load((ROOT / "deployments/customers.yaml").read_text(), yaml.BaseLoader) | {
        "columns": [],
        "filters": [],
    }
    examples = re.findall(r"```(yaml|json|sh)\n(.*?)```", MANUAL, re.DOTALL)
    for language, text in examples:
        if language == "json":
            json.loads(text)
        elif language == "sh":
            for command in re.findall(r"(?:^|&& |/)towpath ([^#&>\n]*)", text, re.MULTILINE):
                parser().parse_args(shlex.split(command))
        elif "flow" in (given := yaml.load(text, yaml.BaseLoader)) or given.keys() <= whole.keys():
            pipeline_from(given if "flow" in given else whole | given, tmp_path / "example.yaml")
        else:
            assert {entry["type"] for entry in given.values()} <= TYPES.keys()
    assert len(examples) > 15
