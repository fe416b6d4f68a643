"""Parse fluentd's configuration syntax."""

import re
from pathlib import Path
from typing import Any

from towpath.errors import ConfigError
from towpath.importers.embulk_text import text_of


def sections(path: Path) -> dict[str, Any]:
    """A section is a mapping, with its argument under "". Its own sections are lists, by name."""
    stack: list[tuple[str, dict[str, Any]]] = [("", {})]
    for number, line in enumerate(map(str.strip, text_of(path).splitlines()), 1):
        if not line or line.startswith("#") or line.isdecimal():  # the last is a line number, pasted from a page
            continue
        if line == f"</{stack[-1][0]}>":
            stack.pop()
        elif found := re.fullmatch(r"<(\w+)\s*(.*)>", line):
            stack[-1][1].setdefault(f"<{found[1]}>", []).append(section := {"": found[2]} if found[2] else {})
            stack.append((found[1], section))
        elif found := re.fullmatch(r"""(@?\w+)\s*(?:"(.*)"|'(.*)'|(.*?))(?:\s+#.*)?""", line):
            value = re.sub(r"""#\{ENV\[['"](\w+)['"]\]\}""", r"${\1}", found[2] or found[3] or found[4] or "")
            if "#{" in value:
                raise ConfigError(f"line {number}: it has Ruby code other than ENV[...]. Put the value in.")
            stack[-1][1][found[1]] = value
        else:
            raise ConfigError(f"line {number} is not fluentd's syntax.")
    if len(stack) > 1:
        raise ConfigError(f"<{stack[-1][0]}> is never closed.")
    return stack[0][1]
