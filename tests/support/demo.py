"""What `towpath demo --ui` must have on its server."""

import yaml

from support.project import ROOT
from support.web import PrefectApi


def assert_blocks_are_saved_and_schedules_paused(page_url):
    api = PrefectApi(page_url.replace("/deployments", "/api"))
    saved = {each["name"] for each in api.post("/block_documents/filter").json()}
    assert yaml.safe_load((ROOT / "blocks/local.yaml").read_text()).keys() <= saved
    schedules = [schedule for each in api.post("/deployments/filter").json() for schedule in each["schedules"]]
    assert schedules and not any(each["active"] for each in schedules)
