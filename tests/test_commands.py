import os
import shutil
import subprocess
import sys
import uuid

import httpx
import pytest
import yaml

from support.project import ROOT
from support.servers import BIN, free_port


def test_preview_shows_rows_and_faults_and_writes_nothing(project, warehouse):
    project.pipeline(columns=[], filters=[{"where": "id <> '2'"}, {"add": {"shout": "upper(v)"}}])
    project.land(a="01,[red]a\n2,b\n3")
    result = project.towpath("preview", "job", "--blocks", "blocks.yaml")
    assert [line.split() for line in result.out.splitlines()[1:]] == [
        ["id", "v", "shout"],
        ["string", "string", "string"],
        ["01", "[red]a", "[RED]A"],
    ]
    assert result.status == 1 and "a.csv, line 4" in result.err
    assert not warehouse.path.exists()


def test_check_reports_every_file_and_connects_on_request(project):
    project.pipeline()
    project.pipeline(name="broken", format={"typ": "csv"})
    result = project.towpath("check")
    assert (result.status, result.out) == (2, "deployments/job.yaml: ok\n")
    assert "broken.yaml" in result.err
    connect = ("check", "job", "--connect", "--blocks", "blocks.yaml")
    assert project.towpath(*connect).status == 0
    (project.folder / "landing").rmdir()
    assert "does not exist" in project.towpath(*connect).err


@pytest.mark.parametrize("command", [["check"], ["sync", "--check"]])
def test_light_commands_pass_on_this_project_without_heavy_imports(command):
    script = f"import sys; from towpath.cli.main import main; assert not main({command}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    assert not {"prefect", "pyarrow", "pandas"} & set(modules.stdout.split())


def test_sync_rewrites_the_deployments_alone(project):
    before, after = "# ours\nname: mine\n", "\n# stays\npull: []\n"
    project.write("prefect.yaml", f"{before}deployments:\n- name: old\n{after}")
    project.pipeline(columns=[{"name": "no", "from": "NULL", "type": "string"}])
    assert [project.towpath("sync", *flags).status for flags in (["--check"], [], ["--check"])] == [2, 0, 0]
    text = (project.folder / "prefect.yaml").read_text()
    assert text.startswith(before) and text.endswith(after)
    (deployment,) = yaml.safe_load(text)["deployments"]
    assert deployment["parameters"]["pipeline"]["columns"] == [{"name": "no", "type": "string", "from": "NULL"}]
    project.pipeline(filters=[{"where": "v = '{{ prefect.blocks.secret.x }}'"}])
    assert project.towpath("sync").status == 2


@pytest.mark.heavy
def test_a_deployment_runs_from_saved_blocks(project, warehouse, prefect_api, slack):
    pool = uuid.uuid4().hex
    template = {"job_configuration": {"env": "{{ env }}"}, "variables": {"properties": {"env": {"type": "object"}}}}
    httpx.post(f"{prefect_api}/work_pools/", json={"name": pool, "type": "process", "base_job_template": template})
    project.pipeline(schedule="0 0 1 1 *", timezone="Asia/Tokyo", alert="alerts", work_pool=pool)
    project.land(a="1,a")
    assert project.towpath("blocks", "apply", "blocks.yaml").status == project.towpath("sync").status == 0
    subprocess.run([BIN / "prefect", "--no-prompt", "deploy", "--all"], check=True, capture_output=True)

    deployment = httpx.get(f"{prefect_api}/deployments/name/load-files/job").json()
    assert deployment["schedules"][0]["schedule"]["timezone"] == "Asia/Tokyo"
    assert "hook-secret" not in str(deployment)
    run = httpx.post(f"{prefect_api}/deployments/{deployment['id']}/create_flow_run", json={}).json()
    elsewhere = project.write("worker/empty", "").parent
    done = subprocess.run([BIN / "prefect", "flow-run", "execute", run["id"]], capture_output=True, cwd=elsewhere)
    assert done.returncode == 0 and b"Downloading flow code" not in done.stdout + done.stderr
    assert warehouse.rows() == [(1, "a")]

    project.write(
        "kill.py", "import os, towpath\n@towpath.python_filter\ndef now(frame):\n    os.kill(os.getpid(), 9)\n"
    )
    parameters = {"pipeline": deployment["parameters"]["pipeline"] | {"filters": [{"python": "kill:now"}]}}
    run = httpx.post(
        f"{prefect_api}/deployments/{deployment['id']}/create_flow_run", json={"parameters": parameters}
    ).json()
    subprocess.run([BIN / "prefect", "flow-run", "execute", run["id"]], capture_output=True)
    (text,) = slack.texts
    assert "job crashed in a trial run" in text and "as it was, or fully loaded" in text


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ({"type": "local-file-system", "basepth": "x"}, "Did you mean `basepath`?"),
        ({"type": "local-file-system", "basepath": "${NOT_SET}"}, "NOT_SET is not set"),
        ({"type": "gcs-buckets"}, "Did you mean `gcs-bucket`?"),
        ({"type": "secret", "value": "PRIVATE"}, "must be a store"),
        ({"type": "s3-bucket", "bucket_name": {"a": "PRIVATE"}}, "bucket_name"),
    ],
)
def test_a_mistake_in_the_blocks_file_is_named_without_its_values(project, block, words):
    project.add_blocks(landing=block)
    project.pipeline()
    said = project.fail(status=2)
    assert words in said and "PRIVATE" not in said


def test_an_api_that_is_down_is_named(project, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", f"http://127.0.0.1:{free_port()}/api")
    project.pipeline()
    with project.start() as run:
        said = run.stderr.read()
    assert (run.returncode, "did not answer" in said, "Traceback" in said) == (1, True, False)


def test_the_demo_runs_from_a_wheel_in_an_empty_folder(tmp_path):
    source, site, empty = tmp_path / "source", tmp_path / "site", tmp_path / "empty"
    shutil.copytree(ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "data"))
    build = "from setuptools import build_meta; print(build_meta.build_wheel('dist'))"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    shutil.unpack_archive(next(source.glob("dist/*.whl")), site, "zip")
    assert sorted(path.name.split("-")[0] for path in site.iterdir()) == ["towpath", "towpath"]
    empty.mkdir()
    script = f"import sys, towpath.cli.main as m; assert {str(site)!r} in m.__file__; sys.exit(m.main(['demo']))"
    environment = os.environ | {"PYTHONPATH": str(site)}
    demo = subprocess.run([sys.executable, "-c", script], cwd=empty, env=environment, capture_output=True, text=True)
    assert demo.returncode == 0, demo.stderr
    assert "1,000 written" in demo.stdout and "Slack would show" in demo.stdout
    assert "Traceback" not in demo.stderr and "Warning" not in demo.stderr


def test_importing_the_flows_imports_nothing_slow():
    flows = "load_files", "copy_query", "route_files", "load_sheet", "load_records"
    code = f"import sys, {', '.join(f'towpath.flows.{each}' for each in flows)}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"pandas", "sqlglot", "duckdb", "psycopg", "boto3", "openpyxl"}.isdisjoint(imported)
