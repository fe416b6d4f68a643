import io
import json
import tarfile
import xml.dom.minidom

import pytest

from support.project import ROOT
from support.web import answering
from towpath.dataform import compiling
from towpath.dataform.packages import installed
from towpath.dataform.scripts import fits_a_transaction, statements


def compiled(project, *flags):
    result = project.towpath("models", "compile", "models", "--json", *flags)
    assert result.status == 0, result.err
    return json.loads(result.out), result.err


def test_a_colon_and_slashes_build_what_they_mean(project):
    project.models(t="// settings\nconfig : {\n  type: 'table' // real\n}\nSELECT 'https://a' AS v // the link\n")
    graph, warnings = compiled(project)
    assert graph["tables"][0]["query"].strip() == "SELECT 'https://a' AS v"
    assert warnings.count("definitions/t.sqlx") == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('config { type: "view" }\nSELECT * FROM ${ref("vists")}', "vists"),
        ("js { const a = {}; }\nSELECT ${a}", "[object Object]"),
        ('config { type: "view", }}', ""),
        ('js { require("fs"); }\nSELECT 1', "Cannot find module 'fs'"),
        ("SELECT ${process.env.HOME}", "process is not defined"),
    ],
)
def test_an_error_names_its_file(project, text, words):
    project.models(**{"売上 1": text.replace("}}", "oops }")})
    result = project.towpath("models", "compile", "models")
    assert result.status == 2 and "売上 1.sqlx" in result.err and words in result.err


@pytest.mark.parametrize(
    ("code", "limit", "words"),
    [
        ("for (;;);", ("MOST_SECONDS", 2), "endless loop"),
        ("for (const a = []; ; ) a.push([1.5]);", ("MOST_MEGABYTES", 80), "80 MB"),
    ],
)
def test_javascript_has_limits(project, monkeypatch, code, limit, words):
    monkeypatch.setattr(compiling, *limit)
    project.models()
    project.write("models/definitions/a.js", code)
    assert words in project.towpath("models", "compile", "models").err


def tarball(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(f"package/{name}")).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def test_core_2_with_includes_variables_and_a_package_from_a_url(project, monkeypatch, tmp_path):
    core = installed(ROOT / "deployments/models", "2.9.0") / "@dataform/core"
    about = {"name": "views", "version": "1.0.0", "scripts": {"postinstall": f"touch {tmp_path}/ran"}}
    packages = {
        "/core.tgz": tarball({file.name: file.read_bytes() for file in core.iterdir()}),
        "/views.tgz": tarball(
            {"package.json": json.dumps(about).encode(), "index.js": b"module.exports = (n, q) => publish(n, q)"}
        ),
    }
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("npm_config_cache", str(tmp_path / "npm"))
    settings = {"warehouse": "bigquery", "defaultSchema": "d", "defaultLocation": "US", "vars": {"n": "1"}}
    project.write("models/dataform.json", json.dumps(settings))
    project.write("models/includes/words.js", "module.exports = { select: 'SELECT' };")
    project.write(
        "models/definitions/a.js", "require('views')('v', `${words.select} ${dataform.projectConfig.vars.n}`)"
    )
    with answering(lambda request: (200, packages[request.path])) as url:
        wanted = {"@dataform/core": f"{url}/core.tgz", "views": f"{url}/views.tgz"}
        project.write("models/package.json", json.dumps({"dependencies": wanted}))
        compiled(project)
    (table,) = compiled(project, "--var", "n=2")[0]["tables"]
    assert (table["query"], table["fileName"]) == ("SELECT 2", "definitions/a.js")
    assert not (tmp_path / "ran").exists()


def test_unit_tests_and_the_picture(project):
    test = 'config { type: "test", dataset: "t" }\ninput "a" { SELECT 2 AS n }\nSELECT %d AS twice'
    project.models(
        a='config { type: "declaration" }',
        t='config { type: "view" }\nSELECT n * 2 AS twice FROM ${ref("a")}',
        right=test % 4,
        wrong=test % 5,
    )
    result = project.towpath("models", "test", "models")
    assert result.status == 1 and "column `twice`: 4, where 5 is expected" in result.out and "1 of 2" in result.out
    assert "n1 --> n0" in project.towpath("models", "graph", "models").out
    assert len(xml.dom.minidom.parse("graph.svg").getElementsByTagName("rect")) == 2


def test_scripts_are_split_around_blocks():
    parts = {
        "DECLARE a DEFAULT ';'": False,
        "IF a THEN SELECT CASE WHEN b THEN IF(c, 1, 2) END; ELSE DROP TABLE t; END IF": False,
        "BEGIN CREATE TEMP TABLE x AS SELECT 1; EXCEPTION WHEN ERROR THEN RAISE; END": True,
        "MERGE t USING s ON TRUE WHEN MATCHED THEN DELETE": True,
        "CREATE PROCEDURE p() BEGIN SELECT 1; END": False,
        "WHILE a DO SET a = 1; END WHILE": True,
    }
    assert {each: fits_a_transaction(each) for each in statements(["; -- it's\n".join(parts)])} == parts
