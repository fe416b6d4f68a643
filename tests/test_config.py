import pytest

from towpath.config.files import read_pipeline
from towpath.errors import ConfigError

USUAL = {"flow": "load-files", "source": "{store: s}", "destination": "{database: d, table: a.b, mode: append}"}


def read(folder, **keys):
    (folder / "p.yaml").write_text("".join(f"{key}: {value}\n" for key, value in (USUAL | keys).items()))
    return read_pipeline(folder / "p.yaml")


def test_scalars_are_the_text_that_was_typed(tmp_path):
    pipeline = read(
        tmp_path, format="{null_values: [NULL, null, 0123, 12:30], header: no}", columns="[{name: no, type: string}]"
    )
    assert pipeline.format.null_values == ["NULL", "null", "0123", "12:30"]
    assert (pipeline.format.header, pipeline.columns[0].name) == (False, "no")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"format": "{delimeter: ';'}"}, "format: unknown key `delimeter`. Did you mean `delimiter`?"),
        ({"format": "{type: xml}"}, "`xml` is refused. Input should be 'csv', 'jsonl', 'parquet' or 'xlsx'"),
        ({"format": "{encoding: klingon}"}, "`klingon` is not an encoding"),
        ({"format": "{trim: true, trim: false}"}, "line 4: `trim` is given twice"),
        ({"flow": "load-file"}, "`load-file` is not a flow"),
        ({"schedule": "'* * * * *'"}, "needs `alert`"),
        ({"schedule": "'61 * * * *'", "alert": "none"}, "not a cron line"),
        ({"timezone": "Tokyo"}, "not a time zone"),
        ({"source": "{store: s, path: '{day}/'}"}, "`{day}` is not known"),
        ({"source": "{store: s, path: ../up}"}, "inside the store"),
        ({"destination": "{database: d, table: a.b}"}, "destination.mode: is required"),
        ({"destination": "{database: d, table: a.b, mode: merge}"}, "needs a `key`"),
        ({"destination": "{database: d, table: _towpath.loads, mode: append}"}, "cannot be loaded into"),
        ({"columns": "[{name: a, type: long}]"}, "columns[1].type: `long` is not a type"),
        ({"columns": "[{name: a, type: decimal(5,2)}]"}, "in quotes"),
        ({"columns": "[{name: a, type: date, format: %Y-%m-%d}]"}, "in quotes"),
        ({"columns": "[{name: a, type: date, format: '%Y-%M-%d'}]"}, "%M is the minute"),
        ({"columns": "[{name: age, type: date}]", "filters": "[{drop: ages}]"}, "Did you mean `age`?"),
        ({"filters": "[{add: {n: 'row_number() OVER ()'}}]"}, "one row only"),
        ({"filters": "[{where: '1; DROP TABLE t'}]"}, "not one SQL expression"),
        ({"filters": "[{drop: a, select: b}]"}, "exactly one of"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, keys, words):
    with pytest.raises(ConfigError) as caught:
        read(tmp_path, **keys)
    assert "p.yaml" in str(caught.value)
    assert words in str(caught.value)
