"""Embulk's `filters`."""

import re

import sqlglot
from sqlglot import exp

from towpath.importers.blocks import secret_of
from towpath.importers.draft import Draft
from towpath.importers.embulk_columns import TYPES, cast, keep_defaults, spelling
from towpath.importers.options import Options
from towpath.values.sql import literal, quoted

_PER_SECOND = {"sec": 1, "milli": 10**3, "micro": 10**6, "nano": 10**9}
_TEXT_TESTS = {"START_WITH": "starts_with", "END_WITH": "ends_with", "INCLUDE": "contains", "REGEXP": "regexp_matches"}
_NAME, _TEXT = r'"[^"]+"|\w+', r"'(?:[^'\\]|\\.)*'"


def _name(column: Options) -> str:
    if (name := str(column.text("name"))).startswith("$."):
        column.refuse("name", "a path into JSON cannot be carried over")
    return name


def column(options: Options, draft: Draft) -> None:
    keep_defaults(options)
    changed: set[str] = set()
    kept = options.each("columns")
    for each in [*kept, *options.each("add_columns")]:
        name = _name(each)
        source = each.text("src", name if each in kept else None)
        type, (format, zone) = each.choice("type", TYPES) if "type" in each else None, spelling(each, options)
        values = [quoted(source)] if source else []
        if (default := each.text("default", None)) is not None:
            wanted = type or draft.type_of(source) or "string"
            values.append(cast(literal(default), "string", wanted, format, zone, each))
        if source in changed or not values:
            each.refuse("src", "it needs a `default`, or a column that this filter has not changed")
        if values != [quoted(name)]:
            sql = f"COALESCE({', '.join(values)})" if len(values) > 1 else values[0]
            draft.add(name, sql, draft.type_of(source) or type)
            changed.add(name)
    if kept:
        draft.select(list(map(_name, kept)))
    draft.drop(list(map(_name, options.each("drop_columns"))))


def rename(options: Options, draft: Draft) -> None:
    names = options.section("columns", required=False)
    draft.rename({old: names.text(old) for old in names})
    for rule in options.each("rules"):
        case = rule.choice("rule", {"lower_to_upper": bytes.upper, "upper_to_lower": bytes.lower})
        if draft.types is None:
            rule.refuse("rule", "the query's columns are not known offline. Rename them in the query")
        draft.rename({old: new for old in draft.types if (new := case(old.encode()).decode()) != old})


def remove_columns(options: Options, draft: Draft) -> None:
    is_lenient, keeps = options.flag("accept_unmatched_columns"), "keep" in options
    names = list(options.keep("keep" if keeps else "remove"))
    if is_lenient and draft.types:
        names = [name for name in names if name in draft.types]
    if not keeps:
        draft.drop(names)
    elif draft.types:
        draft.drop([name for name in draft.types if name not in names])
    else:
        options.change("keep", "The columns come in this list's order.")
        draft.select(names)


def typecast(options: Options, draft: Draft) -> None:
    keep_defaults(options)
    options.change("stop_on_invalid_record", "A value that cannot be cast fails the run.")
    for each in options.each("columns"):
        name, type = _name(each), each.choice("type", TYPES)
        draft.add(name, cast(quoted(name), draft.type_of(name), type, *spelling(each, options), each), type)


def row(options: Options, draft: Draft) -> None:
    """In Embulk a comparison with NULL is false, or for != true, and so NOT of it is not unknown."""
    if "where" not in options:
        options.refuse("conditions", "write them as `where`")

    def standard(found: re.Match[str]) -> str:
        if found["test"]:
            return f"{_TEXT_TESTS[found['test'].upper()]}({found['name']}, {_text(found['value'])})"
        if moment := found["moment"]:
            return f"to_timestamp({moment})" if moment[0] != "'" else f"CAST({_instant(moment)} AS TIMESTAMPTZ)"
        return _text(found[0]) if found[0][0] == "'" else found[0]

    tests = rf"(?P<name>{_NAME})\s+(?P<test>{'|'.join(_TEXT_TESTS)})\s+(?P<value>{_TEXT})"
    pattern = rf"{tests}|\bTIMESTAMP\s+(?P<moment>{_TEXT}|[\d.]+)|{_TEXT}|{_NAME}"
    try:
        tree = exp.paren(sqlglot.parse_one(re.sub(pattern, standard, options.text("where"), flags=re.I), "duckdb"))
    except sqlglot.errors.SqlglotError:
        options.refuse("where", "it cannot be read as a condition")
    for node in reversed(list(tree.walk())):
        if isinstance(node, exp.NEQ):
            node.replace(exp.NullSafeNEQ(this=node.this, expression=node.expression))
        elif isinstance(node.parent, exp.Not) and not isinstance(node, exp.Is):
            node.replace(exp.Coalesce(this=node.copy(), expressions=[exp.false()]))
    draft.filters.append({"where": tree.this.sql("duckdb")})


def _text(written: str) -> str:
    return literal(written[1:-1].replace("\\'", "'"))


def _instant(written: str) -> str:
    found = re.fullmatch(r"'(\S+)(?: (\d\S+))?(?: (\S+))?'", written)
    return literal(f"{found[1]} {found[2] or '00:00:00'}{found[3] or '+00'}") if found else written


def add_time(options: Options, draft: Draft) -> None:
    to, is_copy = options.section("to_column"), "from_column" in options
    given = options.section("from_column" if is_copy else "from_value")
    format = given.text("timestamp_format", "%Y-%m-%d %H:%M:%S %z")
    unit = given.choice("unix_timestamp_unit", _PER_SECOND, "sec")
    if is_copy:
        sql, was = quoted(name := _name(given)), draft.type_of(name)
        if not was:
            was = "string" if "timestamp_format" in given else "integer" if "unix_timestamp_unit" in given else None
    elif given.choice("mode", {"fixed_time": False, "upload_time": True}, "fixed_time"):
        given.change("mode", "The time at which each batch of rows is read.")
        sql, was = "CURRENT_TIMESTAMP", "timestamp"
    else:
        value = given.text("value")
        is_number = value.isdecimal() and "timestamp_format" not in given
        sql, was = (value, "integer") if is_number else (literal(value), "string")
    sql = cast(f"{sql} / {unit}" if was == "integer" else sql, was, "timestamp", format, "UTC", given)
    type = to.choice("type", {"timestamp": "timestamp", "long": "integer"})
    per_second = to.choice("unix_timestamp_unit", _PER_SECOND, "sec")
    if type == "integer":
        sql = f"epoch_us({sql}) * 1000" if per_second == 10**9 else f"epoch_us({sql}) // {10**6 // per_second}"
    if (name := _name(to)) in (draft.types or ()):  # as the plugin does
        draft.add("towpath_time", sql, type)
        draft.rename({name: f"{name}_", "towpath_time": name})
    else:
        draft.add(name, sql, type)


def hash_columns(options: Options, draft: Draft) -> None:
    for each in options.each("columns"):
        name = _name(each)
        if draft.type_of(name) not in ("string", "integer", "boolean", None):
            each.refuse("name", "only text, integers and booleans are spelt, and so hashed, as in Embulk")
        algorithms = {"SHA-256": "sha256", "SHA-1": "sha1", "MD5": "md5", "HmacSHA256": None}
        if function := each.choice("algorithm", algorithms, "SHA-256"):
            draft.add(name, f"{function}(CAST({quoted(name)} AS VARCHAR))", "string")
        else:
            key = draft.blocks.add("hash-key", "secret", value=secret_of(each, "secret_key"))
            draft.filters.append({"hash": {"columns": [name], "key": key}})
        if new := each.text("new_name", None):
            draft.rename({name: new})


FILTERS = {
    "column": column,
    "rename": rename,
    "remove_columns": remove_columns,
    "typecast": typecast,
    "row": row,
    "add_time": add_time,
    "hash": hash_columns,
}
