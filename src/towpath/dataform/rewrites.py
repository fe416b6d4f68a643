"""Rewrite the expressions for which sqlglot's translation would give DuckDB's result, not BigQuery's."""

import re

from sqlglot import ErrorLevel, exp

from towpath.errors import DataError

_SPACES = "".join(character for character in map(chr, range(0x20, 0x3001)) if character.isspace())
# Which of DuckDB's casts are too lenient, or round or spell otherwise. typeof() is settled before any row is read.
_CASTS = {
    "bigint": (
        "WHEN 'DOUBLE' THEN {cast}(round({x}::DOUBLE) AS BIGINT) WHEN 'VARCHAR' THEN {cast}("
        "IF(regexp_matches({x}::VARCHAR, '[._]|^[^xX]*[eE]'), 'no integer', {x}::VARCHAR) AS BIGINT)"
    ),
    "boolean": "WHEN 'VARCHAR' THEN {cast}(IF(lower({x}::TEXT) NOT IN ('true', 'false'), '?', {x}::TEXT) AS BOOL)",
    "date": "WHEN 'VARCHAR' THEN {cast}(IF(regexp_matches({x}::VARCHAR, '[/:]'), 'no date', {x}::VARCHAR) AS DATE)",
    "text": (
        r"WHEN 'DOUBLE' THEN regexp_replace({x}::VARCHAR, '\.0$', '') WHEN 'BLOB' THEN decode({x}::BLOB) "
        r"WHEN 'DECIMAL' THEN regexp_replace({x}::VARCHAR, '(\.\d*[1-9])0+$|\.0+$', '\1')"
    ),
}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_UNTRANSLATABLE_FORMAT = re.compile("%(-d|[eklQEscx])")
_EXTRACTS = {
    "DAYOFWEEK": "(dayofweek({}) + 1)",
    "WEEK": "CAST(strftime({}, '%U') AS BIGINT)",
    "DATE": "CAST({} AS DATE)",
    "MILLISECOND": "(millisecond({}) % 1000)",
    "MICROSECOND": "(microsecond({}) % 1000000)",
}


def refusal(construct: str) -> DataError:
    shown = " ".join(construct.split())[:80]
    return DataError(f"`{shown}` cannot run on DuckDB with the meaning that it has in BigQuery.")


def duckdb_sql(node: exp.Expr) -> str:
    return node.sql("duckdb", comments=False, unsupported_level=ErrorLevel.RAISE)


def _paren(node: exp.Expr) -> str:
    return f"({duckdb_sql(node)})"


def rewritten(node: exp.Expr) -> str | None:
    """Return DuckDB's SQL for a node whose children are already rewritten, or None if sqlglot's is right."""
    this, zone = node.this, node.args.get("zone")
    match node:
        case exp.Cast() if not (isinstance(this, exp.Null) or (this.is_string and _ISO_DATE.fullmatch(this.name))):
            if arms := next((sql for type, sql in _CASTS.items() if node.to.is_type(type)), None):
                arms = arms.format(x=_paren(this), cast="TRY_CAST" if isinstance(node, exp.TryCast) else "CAST")
                return f"CASE split_part(typeof({duckdb_sql(this)}), '(', 1) {arms} ELSE {duckdb_sql(node)} END"
        case exp.Div() if not (node.expression.is_number and float(node.expression.to_py())):
            top, bottom = _paren(this), _paren(node.expression)
            return f"{top} / IF({bottom} = 0 AND {top} IS NOT NULL, error('division by zero'), {bottom})"
        case exp.Substring() if not (node.args["start"].is_int and node.args["start"].to_py() > 0):
            start, length = _paren(node.args["start"]), [_paren(each) for each in [node.args.get("length")] if each]
            start = f"IF({start} = 0 OR {start} < -length({_paren(this)}), 1, {start})"
            return f"substring({', '.join([_paren(this), start, *length])})"
        case exp.Trim() if not node.expression:
            side = {"LEADING": "l", "TRAILING": "r"}.get(node.args.get("position") or "", "")
            return f"{side}trim({_paren(this)}, '{_SPACES}' || chr(9) || chr(10) || chr(11) || chr(12) || chr(13))"
        case exp.Like() if not isinstance(node.expression, exp.Any | exp.All):
            return f"({duckdb_sql(node)} ESCAPE '\\')"
        case exp.Bracket() if node.args.get("offset") is not None:
            place = f"({_paren(node.expressions[0])} + {1 - node.args['offset']})"
            outside = "NULL" if node.args.get("safe") else "error('array index out of bounds')"
            return f"({_paren(this)}[IF({place} NOT BETWEEN 1 AND len({_paren(this)}), {outside}, {place})])"
        case exp.String() if zone:
            raise refusal(node.sql("bigquery"))
        case exp.Mul() | exp.Add() if this.is_int and (isinstance(node, exp.Mul) or node.expression.is_int):
            return f"CAST({this.name} AS BIGINT) {'*' if isinstance(node, exp.Mul) else '+'} {_paren(node.expression)}"
        case exp.DateFromUnixDate():
            return f"CAST({duckdb_sql(node)} AS DATE)"
        case exp.DateDiff() if node.text("unit").upper() in ("DAY", "HOUR", "MINUTE", "SECOND") and not this.is_string:
            # Between instants it counts whole units, not the boundaries crossed.
            start, end = _paren(node.expression), _paren(this)
            whole = f"date_sub('{node.text('unit')}', {start}::TIMESTAMPTZ, {end}::TIMESTAMPTZ)"
            return f"IF(typeof({duckdb_sql(this)}) = 'TIMESTAMP WITH TIME ZONE', {whole}, {duckdb_sql(node)})"
        case exp.IgnoreNulls() if isinstance(this, exp.ArrayAgg) and isinstance(limit := this.this, exp.Limit):
            value = limit.this.this if isinstance(limit.this, exp.Order) else limit.this
            values = f"array_agg({duckdb_sql(limit.this)}) FILTER (WHERE {_paren(value)} IS NOT NULL)"
            return f"(({values})[1:{duckdb_sql(limit.expression)}])"
        case exp.Extract() if not isinstance(this, exp.Var | exp.Literal):  # a week that starts on another day
            if not (week := {"SUNDAY": "%U", "MONDAY": "%W"}.get(this.name.upper())):
                raise refusal(node.sql("bigquery"))
            return f"CAST(strftime({_paren(node.expression)}, '{week}') AS BIGINT)"
        case exp.CountIf():
            return f"COUNT(IF({_paren(this)}, 1, NULL))"
        case exp.Extract() if part := _EXTRACTS.get(node.name.upper()):
            return part.format(_paren(node.expression))
        case exp.DateAdd() | exp.DateSub() | exp.DateTrunc():  # which would turn a date into a timestamp
            sql = duckdb_sql(node)
            return f"CAST({sql} AS DATE)" if this.is_string else f"cast_to_type({sql}, {_paren(this)})"
        case exp.UnixToTime():
            return f"CAST({duckdb_sql(node)} AS TIMESTAMPTZ)"
        case exp.UnixSeconds() | exp.UnixMillis():
            unit = "second" if isinstance(node, exp.UnixSeconds) else "millisecond"
            return f"datediff('{unit}', TIMESTAMP '1970-01-01', date_trunc('{unit}', {_paren(this)}::TIMESTAMP))"
        case exp.StrToTime():
            parsed = f"strptime({_paren(this)}, {_format(node)})"
            return f"timezone({_paren(zone)}, {parsed})" if zone else f"{parsed}::TIMESTAMPTZ"
        case exp.TimeToStr():
            if "%z" in (format := _format(node)).lower():  # which DuckDB would give for UTC
                raise refusal(node.sql("bigquery"))
            return f"strftime(timezone({_paren(zone)}, {_paren(this.this)}::TIMESTAMPTZ), {format})" if zone else None
        case exp.ArrayAgg() if isinstance(this, exp.Limit):
            if not isinstance(node.parent, exp.Window | exp.IgnoreNulls):
                return f"(array_agg({duckdb_sql(this.this)})[1:{duckdb_sql(this.expression)}])"
    return None


def _format(node: exp.Expr) -> str:
    format = node.args["format"]
    if not format.is_string or _UNTRANSLATABLE_FORMAT.search(format.name):
        raise refusal(node.sql("bigquery"))
    return duckdb_sql(format)
