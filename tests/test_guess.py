import datetime as dt
import gzip
import json
from decimal import Decimal

import jsonschema
import pytest
import yaml

from support.project import ROOT
from support.reading import workbook_of

DAY = dt.date(2026, 1, 25)
JAPANESE = "番号,氏名,日付\n" + "".join(f"{n},東京都の山田太郎さんです,2026年1月25日\n" for n in range(1, 30))


def guessed(project, content, name="t.csv"):
    project.write(f"landing/{name}", content)
    result = project.towpath("guess", f"landing/{name}")
    assert result.status == 0, result.err
    project.write("deployments/job.yaml", result.out.replace("raw.t", project.warehouse.table))
    return result.out


@pytest.mark.parametrize(
    ("content", "first"),
    [
        ("code,day,price,no\n0070,2026/1/25,12.5,yes\n0071,,NULL,no\n", ("0070", DAY, Decimal("12.5"), True)),
        ("Sales;;\n\nn;day;price\n1;25.01.2026;1.234,50\n2;01.02.2026;3,10\n", (1, DAY, Decimal("1234.5"))),
        ("1\t0.123456789\ta\n2\tN/A\tb\n", (1, 0.123456789, "a")),
        ('n,amount\n1,"1,234"\n2,"12,345,678"\n', (1, 1234)),
        ('{"n": 1, "at": "2026-01-25T00:00:00Z"}\n', (1, dt.datetime(2026, 1, 25, tzinfo=dt.UTC))),
        (gzip.compress(JAPANESE.encode("cp932")), (1, "東京都の山田太郎さんです", DAY)),
        ("n,v\r\n1,例\r\n".encode("utf-16"), (1, "例")),
        ("id,country,n\n1,NA,5\n2,US,NA\n", (1, "NA", "5")),
        ("1,Ann,NULL\n2,Bob,3.5\n", (1, "Ann", None)),
        (",n\n0,7\n1,8\n", (7,)),
        ("n,name\n1,José Muñoz y señora\n2,Müller aus Köln\n".encode("cp1252"), (1, "José Muñoz y señora")),
    ],
    ids=range(11),
)
def test_what_is_printed_runs_and_gives_the_values(project, warehouse, content, first):
    guessed(project, content)
    project.run()
    assert warehouse.rows()[0] == first


@pytest.mark.parametrize(("value", "doubt"), [("01/02/2026", "'%d/%m/%Y' or '%m/%d/%Y'"), ('"1,234"', "thousands")])
def test_an_ambiguous_column_stays_text_with_a_comment(project, warehouse, value, doubt):
    assert doubt in guessed(project, f"id,v\n1,{value}\n")
    project.run()
    assert warehouse.rows() == [(1, value.strip('"'))]


def test_the_schema_takes_the_examples_and_refuses_a_misspelt_key(project):
    validator = jsonschema.Draft7Validator(json.loads(project.towpath("schema").out))
    for path in ROOT.glob("deployments/*.yaml"):
        pipeline = yaml.safe_load(path.read_text())
        validator.validate(pipeline)
        assert not validator.is_valid(pipeline | {"shedule": ""})


@pytest.mark.parametrize(
    ("value", "doubt"), [("26-01-15", "'%d-%m-%y' or '%y-%m-%d'"), ("15/03/55", "which century"), ("12E3", "a code")]
)
def test_a_value_with_two_readings_stays_text(project, warehouse, value, doubt):
    assert doubt in guessed(project, f"id,v\n1,{value}\n")
    project.run()
    assert warehouse.rows() == [(1, value)]


@pytest.mark.parametrize(
    ("content", "row"),
    [
        ('\nid,"v\nw",ID,,id_2\n1,a,2,b,3\n', {"id": 1, "v\nw": "a", "ID_3": 2, "column_4": "b", "id_2": 3}),
        (workbook_of(A=[[], ["n", "n"], [1, 2]]), {"n": 1, "n_2": 2}),
        ("region,2024,2025\nnorth,17,18\n", {"region": "north", "2024": 17, "2025": 18}),
        ("region,2026-01-01\nnorth,17\n", {"region": "north", "2026-01-01": 17}),
        ("sep=;\na, b;c, d\nx, y;z, w\n", {"a, b": "x, y", "c, d": "z, w"}),
        ("n,amount\n-007,12345678901234567.89\n", {"n": "-007", "amount": Decimal("12345678901234567.89")}),
    ],
    ids=range(6),
)
def test_the_header_is_found_and_every_column_gets_a_name(project, warehouse, content, row):
    assert [column["name"] for column in yaml.safe_load(guessed(project, content))["columns"]] == list(row)
    project.run()
    assert warehouse.rows() == [tuple(row.values())]


def test_a_key_that_some_objects_lack_is_optional(project):
    pipeline = yaml.safe_load(guessed(project, '{"a": 1, "b": null, "c": 1}\n{"a": 2, "b": 3}\n'))
    assert [column.get("optional") for column in pipeline["columns"]] == [None, None, True]


def test_an_error_page_is_not_guessed_at(project):
    project.write("landing/t.csv", "<html>\n<body>502</body>\n</html>\n")
    assert "is an HTML page" in project.towpath("guess", "landing/t.csv").err
