"""The manual is whole, its examples work, and it links only to what exists."""

import gzip
import json
import os
import re
import runpy
import shlex
import subprocess

import httpx
import pytest
import yaml

from support.project import ROOT
from support.servers import BIN, prefect_server
from towpath.blocks.registry import block_types
from towpath.cli.main import parser
from towpath.config.files import pipeline_from

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)


def test_every_block_type_is_in_the_manual():
    assert [name for name in block_types() if f"`{name}`" not in MANUAL] == []


def test_the_reference_is_up_to_date():
    assert runpy.run_path(ROOT / "docs/generate.py")["page"]() == (ROOT / "docs/reference.md").read_text()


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
        else:  # One block type is that of the package which the manual builds.
            assert {entry["type"] for entry in given.values()} <= {*block_types(), "sqlite-files"}
    assert len(examples) > 15


@pytest.mark.heavy
def test_the_readmes_commands_work_as_written(project, warehouse):
    """In a new project, with stand-ins for the cloud's blocks. Installing is what tests/run.py does."""
    readme = (ROOT / "README.md").read_text()
    assert project.towpath("init", "etl").status == 0
    project.write("etl/deployments/orders.yaml", re.search(r"```yaml\n(.*?)```", readme, re.DOTALL)[1])
    blocks = yaml.safe_load((project.folder / "etl/blocks/local.yaml").read_text())
    rows = b"order_id,placed_at,total\n1,2026-01-05 10:00,9.50\n"
    project.write(f"etl/{blocks['landing']['basepath']}/orders/a.csv.gz", gzip.compress(rows))
    project.write("etl/blocks/cloud.yaml", yaml.safe_dump(blocks | {"alerts": project.blocks["alerts"]}))
    commands = re.search(r"```sh\n(towpath .*?)```", readme, re.DOTALL)[1]
    with prefect_server(project.folder, "--no-ui") as url:
        settings = {"PATH": f"{BIN}:{os.environ['PATH']}", "PREFECT_API_URL": f"{url}/api"}
        done = subprocess.run(
            ["sh", "-ec", commands], cwd="etl", env=os.environ | settings, stdin=subprocess.DEVNULL, capture_output=True
        )
        assert done.returncode == 0 and b"9.50" in done.stdout and b"1 written" in done.stdout, done.stderr
        assert httpx.get(f"{url}/api/deployments/name/load-files/orders").json()["schedules"]
