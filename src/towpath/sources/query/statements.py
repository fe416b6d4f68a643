"""A user's query, looked at word by word, so that quoted text and comments are never taken for SQL."""

import re
from itertools import accumulate, pairwise

lazy import sqlglot
lazy from sqlglot.tokenizer_core import Token

from towpath.errors import ConfigError

_OPENINGS = ("SELECT", "WITH", "VALUES", "TABLE", "FROM", "(")


def _tokens(query: str, dialect: str) -> list[Token]:
    try:
        return sqlglot.tokenize(query, dialect)
    except sqlglot.errors.TokenError:
        raise ConfigError("`source.query` has a quote or a comment that is never closed.") from None


def one_select(query: str, dialect: str, date: str) -> str:
    """The query without its closing semicolon, and with the SQL `date` for each `:date`."""
    tokens = _tokens(query, dialect)
    words = [query[token.start : token.end + 1].upper() for token in tokens]
    while words and words[-1] == ";":
        words.pop()
    depths = list(accumulate((word == "(") - (word == ")") for word in words))
    if not words or words[0] not in _OPENINGS or ";" in words or min(depths) < 0:
        raise ConfigError("`source.query` must be one SELECT.")
    bound = query[: tokens[len(words) - 1].end + 1]
    for colon, _ in reversed(list(pairwise(tokens[: len(words)]))):
        word, after = query[colon.start : colon.start + 5], query[colon.start + 5 : colon.start + 6]
        if colon.text == ":" and word == ":date" and not (after.isalnum() or after == "_"):
            bound = f"{bound[: colon.start]} {date} {bound[colon.start + 5 :]}"
    return bound


def is_ordered_without_limit(query: str, dialect: str) -> bool:
    kinds = [token.token_type.name for token in _tokens(query, dialect)]
    depths = accumulate((kind == "L_PAREN") - (kind == "R_PAREN") for kind in kinds)
    outer = {kind for kind, depth in zip(kinds, depths, strict=True) if not depth}
    return "ORDER_BY" in outer and not outer & {"LIMIT", "FETCH", "OFFSET"}


def tables_in(query: str) -> list[str]:
    """Those that are named with their schema. It is for lineage alone, so a rough reading will do."""
    found = re.findall(r"\b(?:FROM|JOIN)\s+(?:[\w-]+\.)?(\w+\.\w+)", re.sub('["`]', "", query), re.IGNORECASE)
    return list(dict.fromkeys(found))
