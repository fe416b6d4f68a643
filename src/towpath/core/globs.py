"""Which keys a pipeline's `path` selects."""

import re
from collections.abc import Callable

from towpath.errors import ConfigError

_HIDDEN = re.compile(r"/\.|/~\$")
_UNFINISHED = (".part", ".partial", ".filepart", ".crdownload", ".tmp")


def fixed_start(path: str) -> str:
    return re.split(r"[*?[]", path)[0]


def _glob(path: str) -> re.Pattern[str]:
    """Unlike in `glob.translate`, `**` also crosses folders within a name, and a reversed range is an error."""
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

    def translated(token: str) -> str:
        if len(token) > 2 and token[0] == "[":
            inside = re.escape(token[1:-1]).replace(r"\-", "-")
            return f"[^{inside[1:]}]" if inside[0] == "!" else f"[{inside}]"
        return wildcards.get(token) or re.escape(token)

    tokens = re.findall(r"\*\*/?|\[[^]]+\]|.", path, re.DOTALL)
    try:
        return re.compile("".join(map(translated, tokens)) + (".*" if path.endswith("/") else ""), re.DOTALL)
    except re.error as error:
        raise ConfigError(f"`source.path` is not a glob: {error.msg}.") from None


def selector(path: str) -> Callable[[str], bool]:
    """Whether a key is under a prefix or matches a glob.

    Folder markers are passed over, as is what editors and copying tools leave behind or are still writing.
    """
    prefix = fixed_start(path)
    glob = _glob(path) if prefix != path else None
    folder = prefix.rfind("/") + 1

    def selects(key: str) -> bool:
        if not key.startswith(prefix) or (glob and not glob.fullmatch(key)) or key[-1:] in "/":
            return False
        return key == path or not (key.endswith(_UNFINISHED) or _HIDDEN.search("/" + key[folder:]))

    return selects
