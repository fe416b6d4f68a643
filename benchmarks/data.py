"""Made-up input, the same on every machine. Each shape is a query over range(n) AS t(i), and its columns' types."""

import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path

import duckdb
from isal import igzip

KEPT = Path(__file__).resolve().parents[1] / "build/benchmark-data"


def pick(salt, *choices):
    cases = " ".join(f"WHEN {at} THEN '{choice}'" for at, choice in enumerate(choices))
    return f"CASE hash(i, {salt}) % {len(choices)} {cases} END"


def digits(salt, width):
    return f"lpad((hash(i, {salt}) % {10**width})::VARCHAR, {width}, '0')"


@dataclass(frozen=True)
class Shape:
    name: str
    columns: dict  # name: (type, SQL)
    dropped: tuple
    summed: str
    encoding: str = "utf-8"

    def query(self, start, end):
        columns = ", ".join(f"{sql} AS {name}" for name, (_, sql) in self.columns.items())
        return f"SELECT {columns} FROM range({start}, {end}) AS t(i)"

    @property
    def kept(self):
        return {name: type for name, (type, _) in self.columns.items() if name not in self.dropped}

    def expected(self, rows):
        return duckdb.sql(f"SELECT count(*), sum({self.summed}) FROM ({self.query(0, rows)})").fetchall()[0]

    def files(self, rows, count):
        """A folder of gzip CSV, which is kept for the next time."""
        folder = KEPT / f"{self.name}-{rows}-{count}"
        if not folder.exists():
            (draft := KEPT / f"draft-{uuid.uuid4().hex}").mkdir(parents=True)
            for number in range(count):
                plain = draft / f"part-{number:04}.csv"
                duckdb.sql(f"COPY ({self.query(rows * number // count, rows * (number + 1) // count)}) TO '{plain}'")
                with (
                    plain.open(encoding="utf-8", newline="") as text,
                    igzip.open(f"{plain}.gz", "wt", encoding=self.encoding, newline="") as packed,
                ):
                    shutil.copyfileobj(text, packed)
                plain.unlink()
            draft.rename(folder)
        return folder


CUSTOMERS = Shape(
    "customers",
    {
        "customer_id": ("string", f"'CS' || {digits(0, 12)}"),
        "customer_name": (
            "string",
            f"{pick(1, '青木', '宇多', '奥野', '東')} || ' ' || {pick(2, 'あや子', '雅彦', '美里')}",
        ),
        "gender_cd": ("string", pick(3, "0", "1")),
        "gender": ("string", pick(3, "男性", "女性")),
        "birth_day": ("date", "DATE '1940-01-01' + (hash(i, 4) % 24000)::INT"),
        "age": ("integer", "18 + (hash(i, 5) % 70)::INT"),
        "postal_cd": ("string", f"{digits(6, 3)} || '-' || {digits(7, 4)}"),
        "address": (
            "string",
            f"{pick(8, '東京都江東区南砂', '神奈川県伊勢原市粟窪', '東京都渋谷区上原')} || {digits(9, 2)}",
        ),
        "application_store_cd": ("string", f"'S130' || {digits(10, 2)}"),
        "application_date": ("string", "strftime(DATE '2014-01-01' + (hash(i, 11) % 2000)::INT, '%Y%m%d')"),
        "status_cd": ("string", f"{digits(12, 1)} || '-2010' || {digits(13, 4)} || '-' || {digits(14, 1)}"),
    },
    dropped=("customer_name", "address"),
    summed="age",
)
ORDERS = Shape(
    "orders",
    {
        "id": ("integer", "i"),
        "placed_at": ("datetime", "TIMESTAMP '2025-01-01' + to_microseconds((hash(i, 1) % 31536000000000)::BIGINT)"),
        "amount": ("decimal(12,2)", "((hash(i, 2) % 10000000)::BIGINT * 0.01)::DECIMAL(12,2)"),
        "quantity": ("integer", "(hash(i, 3) % 20)::INT"),
        "gift": ("boolean", "hash(i, 4) % 9 = 0"),
        "note": (
            "string",
            pick(5, "leave at door, please", 'the "blue" one', "ring twice", "-") + f" || {digits(6, 5)}",
        ),
    },
    dropped=(),
    summed="quantity",
)
INVOICES = Shape(
    "invoices",
    {
        "number": ("string", f"'INV-' || {digits(20, 9)}"),
        "issued_at": ("datetime", "TIMESTAMP '2024-04-01' + to_seconds((hash(i, 21) % 63072000)::BIGINT)"),
        "due_on": ("date", "DATE '2024-05-01' + (hash(i, 22) % 730)::INT"),
        "customer": (
            "string",
            pick(23, "株式会社山田商店", "合同会社ソラ, 大阪支店", '有限会社"青空"') + f" || {digits(24, 3)}",
        ),
        "net": ("decimal(12,2)", "((hash(i, 25) % 100000000)::BIGINT * 0.01)::DECIMAL(12,2)"),
        "tax": ("decimal(12,2)", "((hash(i, 26) % 10000000)::BIGINT * 0.01)::DECIMAL(12,2)"),
        "lines": ("integer", "1 + (hash(i, 27) % 40)::INT"),
    },
    dropped=(),
    summed="net",
    encoding="cp932",
)
KEYWORDS = Shape(
    "keywords",
    {
        "id": ("integer", "i"),
        "keyword": ("string", pick(1, "검색어 ", "keyword ", "検索 ") + f" || {digits(2, 6)}"),
        "created_at": ORDERS.columns["placed_at"],
    },
    dropped=(),
    summed="id",
)
