import re
import signal
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from support.demo import assert_blocks_are_saved_and_schedules_paused
from support.servers import BIN, program


@pytest.mark.heavy
@pytest.mark.timeout(400)
def test_a_newcomer_presses_run_in_the_demo(tmp_path):
    with subprocess.Popen([BIN / "towpath", "demo", "--ui"], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as demo:
        try:
            url = next(found[1] for line in demo.stderr if (found := re.match(r"Open (\S+)", line)))
            assert_blocks_are_saved_and_schedules_paused(url)
            with sync_playwright() as playwright:
                options = ["--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
                browser = playwright.chromium.launch(executable_path=program("chromium"), args=options)
                press_run(browser.new_page(viewport={"width": 1280, "height": 860}), url, tmp_path)
        finally:
            demo.send_signal(signal.SIGINT)
        assert "Traceback" not in demo.stderr.read()


def press_run(page, url, folder):
    page.goto(url)
    page.set_default_timeout(60_000)
    page.get_by_role("link", name="customers").click()
    page.get_by_role("button", name="Run").first.click()
    page.get_by_role("menuitem", name=re.compile("custom", re.IGNORECASE)).click()
    expect(refresh := page.get_by_role("switch", name="full_refresh")).to_be_in_viewport(timeout=30_000)
    refresh.click()
    page.screenshot(path=folder / "form.png")
    page.get_by_role("button", name="Submit").click()
    page.get_by_role("button", name=re.compile("view run", re.IGNORECASE)).click()
    expect(page.get_by_text("Completed").first).to_be_visible(timeout=120_000)
    page.reload()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_role("link", name=re.compile("Run summary|table", re.IGNORECASE)).first.click()
    # Without the full refresh it would have found nothing new.
    expect(page.get_by_role("row", name=re.compile("raw.customers loaded 1000 1000"))).to_be_visible(timeout=30_000)
    page.go_back()
    page.get_by_role("tab", name="Logs").click()
    page.wait_for_timeout(2_000)
    page.screenshot(path=folder / "run.png")
