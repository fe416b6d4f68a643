"""Months of random events, played against a plain model. No run may succeed and leave a wrong table.

A run that fails must leave the table as it was, and the remedy that it offers must work. With MONTH_SEEDS=N, N seeds
are played.
"""

import datetime as dt
import hmac
import os
import random
import re
import sys
from contextlib import ExitStack

import pytest

from support.project import RUN

SEEDS = range(int(os.environ.get("MONTH_SEEDS", "1")))
DAYS = 60


class Month:
    def __init__(self, project, seed):
        self.project, self.warehouse = project, project.warehouse
        self.chance = random.Random(seed)
        self.date = dt.date(2026, 1, 1)
        self.story = []
        self.loads = 0

    def play(self):
        events = [getattr(self, name) for name in dir(self) if name.startswith("event_")]
        for _ in range(DAYS):
            self.date += dt.timedelta(1)
            for event in self.chance.choices(events, k=self.chance.randint(0, 2)):
                self.story.append(event.__name__)
                event()
            self.run()
        assert self.loads > DAYS / 5, self.story

    def table(self):
        names = self.warehouse.columns()
        return [dict(zip(names, row, strict=True)) for row in sorted(self.warehouse.rows(), key=repr)] if names else []

    def run(self, *flags):
        before = self.table()
        self.describe_pipeline()
        result = self.project.towpath(*RUN, "--date", str(self.date), *flags)
        self.story.append(f"run {' '.join(flags)}: {result.state}")
        if result.status:
            assert self.table() == before, (self.story, result.err)
            self.mend(result.err)
        else:
            assert result.state == "loaded" or self.table() == before, self.story
            self.loads += result.state == "loaded"
            self.judge(self.table())


class Orders(Month):
    """An application's table, which a cursor follows. The model is the application's rows and the filters in Python."""

    def __init__(self, project, origin, seed, stack):
        super().__init__(project, seed)
        self.origin, self.stack = origin, stack
        origin.sql("CREATE TABLE {s}.t (id int PRIMARY KEY, n int, ships date, phone text, price int)")
        self.clock = self.ids = 0
        self.slow = None
        self.choices = {"dated": False, "phone": "keep", "id": "keep", "pepper": "a", "markup": 0}
        self.event_insert()

    def insertion(self):
        self.clock, self.ids = self.clock + self.chance.randint(1, 9), self.ids + 1
        ships = self.date + dt.timedelta(self.chance.randint(-3, 5) if self.ids > 1 else -1)
        values = f"{self.ids}, {self.clock}, '{ships}', '0{self.chance.randint(100, 999)}', {self.ids * 100}"
        return f"INSERT INTO {self.origin.table} (id, n, ships, phone, price) VALUES ({values})"

    def event_insert(self):
        for _ in range(self.chance.randint(1, 3)):
            self.origin.sql(self.insertion())

    event_insert_more = event_insert

    def event_update(self):
        self.clock += 5
        self.origin.sql(f"UPDATE {{s}}.t SET n = {self.clock}, price = price + 1 WHERE id % 4 = {self.clock % 4}")

    def event_begin(self):
        if not self.slow:
            self.slow = self.stack.enter_context(self.origin.connect())
            self.slow.execute(f"BEGIN; {self.insertion()}")
        self.event_insert()

    def event_commit(self):
        if self.slow:
            self.slow.execute("COMMIT")
            self.slow = None

    def event_restore(self):
        """To a moment that the last run had left well behind. The application then hands out those numbers again."""
        self.event_commit()
        self.run()
        if self.clock > 30:
            self.clock -= 25
            self.origin.sql(f"DELETE FROM {{s}}.t WHERE n > {self.clock} AND id > 1")
            self.origin.sql(f"UPDATE {{s}}.t SET n = LEAST(n, {self.clock})")
            self.origin.sql(self.insertion())
            self.run()

    def event_new_column(self):
        self.event_commit()
        self.origin.sql(f"ALTER TABLE {{s}}.t ADD c{len(self.story)} int DEFAULT 7")

    def event_new_type(self):
        self.event_commit()
        (old,) = self.origin.sql("SELECT DISTINCT pg_typeof(price)::text FROM {s}.t")[0]
        self.origin.sql(
            f"ALTER TABLE {{s}}.t ALTER price TYPE {'bigint' if old == 'integer' else 'int'} USING price + 3"
        )

    def event_edit(self):
        options = {"dated": [False, True], "phone": ["keep", "hash", "drop"], "id": ["keep", "negate"]}
        options |= {"pepper": ["a", "b"], "markup": [0, 10, 200]}
        name = self.chance.choice(list(options))
        self.choices[name] = self.chance.choice(options[name])
        self.story.append(f"{name}: {self.choices[name]}")

    event_edit_again = event_edit_once_more = event_edit

    def describe_pipeline(self):
        choices = self.choices
        sys.modules.pop("markup", None)
        code = f"def step(frame):\n    return frame.assign(price=frame.price + {choices['markup']})\n"
        self.project.write("markup.py", f"import towpath\n@towpath.python_filter\n{code}")
        self.project.add_blocks(pepper={"type": "secret", "value": choices["pepper"]})
        steps = [
            {"python": "markup:step"},
            choices["dated"] and {"where": "ships <= :date"},
            choices["id"] == "negate" and {"add": {"id": "-id"}},
            {"hash": {"hash": {"columns": "phone", "key": "pepper"}}, "drop": {"drop": "phone"}}.get(choices["phone"]),
        ]
        source, into = {"table": "{s}.t", "cursor": "n", "look_back": 2}, {"key": "id", "new_columns": "add"}
        self.project.copy(self.origin, source, "merge", into, filters=list(filter(None, steps)))

    def judge(self, table):
        choices, sign = self.choices, -1 if self.choices["id"] == "negate" else 1
        found = {row["id"]: row for row in table}
        assert len(found) == len(table) and all(id * sign > 0 for id in found), self.story
        assert choices["phone"] == "keep" or not any(len(row.get("phone") or "") == 4 for row in table), self.story
        for values in self.origin.rows():
            row = dict(zip(self.origin.columns(), values, strict=True))
            row |= {"id": row["id"] * sign, "price": row["price"] + choices["markup"]}
            if choices["phone"] == "hash":
                row["phone"] = hmac.new(choices["pepper"].encode(), row["phone"].encode(), "sha256").hexdigest()
            elif choices["phone"] == "drop":
                del row["phone"]
            if not choices["dated"] or row["ships"] <= self.date:
                assert row.items() <= found.get(row["id"], {}).items(), self.story

    def mend(self, said):
        assert "Run with --full-refresh" in said and "refresh: failed" not in self.story[-1], (self.story, said)
        if (sql := re.search(r"this SQL: (UPDATE .*?)( \(or|$)", said, re.MULTILINE)) and self.chance.random() < 0.5:
            self.warehouse.sql(sql[1])
            self.run()
        else:
            self.run("--full-refresh")


class Deliveries(Month):
    """A partner's files. The model is the rows of each whole delivery, once."""

    def __init__(self, project, mode, seed):
        super().__init__(project, seed)
        self.mode, self.on_duplicate = mode, "fail"
        self.delivered = {}  # the rows of each file, by its path
        self.unfinished = {}
        self.clutter = []  # files that must not be loaded as they are
        self.count = 0
        self.event_deliver()

    def text_of(self, rows):
        return "id,v\n" + "".join(f"{id},{v}\n" for id, v in rows)

    def put(self, name, text, *, is_old=True):
        path = self.project.write(f"landing/{name}", text)
        if is_old:
            os.utime(path, (0, 0))
        return path

    def new_file(self):
        self.count += 1
        ids = self.chance.sample(range(12), 3) if self.mode == "merge" else range(self.count * 3, self.count * 3 + 3)
        return f"day{self.count:03}.csv", [(id, f"0{self.chance.randint(1000, 9999)}") for id in ids]

    def event_deliver(self):
        self.event_finish_upload()  # so that files arrive in the order of their names
        name, self.delivered[name] = self.new_file()
        self.put(name, self.text_of(self.delivered[name]))

    event_deliver_more = event_deliver

    def event_begin_upload(self):
        self.event_finish_upload()
        name, self.unfinished[name] = self.new_file()
        is_paused = self.mode != "replace" and self.chance.random() < 0.5  # a replace would wait for it
        self.put(name, self.text_of(self.unfinished[name])[:-3] if is_paused else "", is_old=not is_paused)

    def event_finish_upload(self):
        for name, rows in self.unfinished.items():
            self.put(name, self.text_of(rows))
        self.delivered, self.unfinished = self.delivered | self.unfinished, {}

    def event_send_again(self):
        name = self.chance.choice(list(self.delivered))
        self.put(name, self.text_of(self.delivered[name]))

    def event_copy(self):
        name = self.chance.choice(list(self.delivered))
        copy = self.chance.choice([f"done/{name}", name.replace(".", " (1).")])
        self.clutter.append(self.put(copy, self.text_of(self.delivered[name])))

    def event_error_page(self):
        self.clutter.append(self.put(self.new_file()[0], "<html><body>502 Bad Gateway</body></html>\n"))

    def event_cut_short(self):
        """To no bytes, as at the start of a new upload of a file that has been loaded."""
        self.run()
        name = self.chance.choice(list(self.delivered))
        self.put(name, "")
        self.run()
        self.put(name, self.text_of(self.delivered[name]))

    def event_edit(self):
        self.on_duplicate = self.chance.choice(["fail", "skip"])

    def event_full_refresh(self):
        self.event_finish_upload()
        self.run("--full-refresh")

    def describe_pipeline(self):
        source = {"store": "landing", "min_age": "1h", "on_duplicate": self.on_duplicate}
        self.project.pipeline(self.mode, {"key": "id"} if self.mode == "merge" else {}, source=source)

    def judge(self, table):
        rows = [row for name in sorted(self.delivered) for row in self.delivered[name]]
        expected = dict(rows).items() if self.mode == "merge" else rows
        assert sorted((row["id"], row["v"]) for row in table) == sorted(expected), self.story

    def mend(self, said):
        if "has no bytes now" in said:
            assert self.story[-2].startswith("run") and self.mode == "replace", (self.story, said)
            return
        named = {path for path in self.clutter if str(path.relative_to(self.project.folder / "landing")) in said}
        assert named, (self.story, said)
        for path in named:
            path.unlink()
        self.clutter = [path for path in self.clutter if path not in named]
        self.run()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.heavy
@pytest.mark.destinations("duckdb", "postgres")
def test_a_table_that_a_cursor_follows(project, origin, seed, monkeypatch):
    monkeypatch.setattr("towpath.core.transactions.LINGER_SECONDS", 0.01)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    with ExitStack() as stack:
        Orders(project, origin, seed + 100 * hasattr(project.warehouse, "port"), stack).play()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.heavy
@pytest.mark.parametrize("mode", ["append", "replace", "merge"])
def test_a_table_of_files(project, mode, seed):
    Deliveries(project, mode, seed).play()
