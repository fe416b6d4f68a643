"""towpath models"""

import json
import sys
from argparse import Namespace
from collections import Counter

from towpath.dataform.actions import actions_of
from towpath.dataform.compiling import compile_project
from towpath.dataform.picture import mermaid, svg
from towpath.errors import ConfigError, DataError, counted
lazy from towpath.dataform.unit_tests import failure_of


def main(options: Namespace) -> int:
    if not all("=" in each for each in options.var):
        raise ConfigError("--var takes NAME=VALUE.")
    compiled = compile_project(options.dir, dict(each.split("=", 1) for each in options.var), options.core)
    for warning in compiled.warnings:
        print(warning, file=sys.stderr)
    if options.action == "test":
        return _test([each for each in compiled.graph.get("tests", []) if not each.get("disabled")])
    if options.action == "graph":
        actions = actions_of(compiled.graph)
        try:
            options.out.write_text(svg(actions), "utf-8")
        except OSError as error:
            raise DataError(f"{options.out} cannot be written: {error.strerror}.") from None
        print(mermaid(actions))
        print(f"The picture is in {options.out}.", file=sys.stderr)
    elif options.json:
        print(json.dumps(compiled.graph, indent=4, ensure_ascii=False))
    else:
        kinds = Counter(each.kind for each in actions_of(compiled.graph))
        print(f"Compiled {', '.join(counted(number, kind) for kind, number in kinds.items()) or 'no actions'}.")
    return 0


def _test(tests: list[dict[str, str]]) -> int:
    failures = [failure_of(test) for test in tests]
    for test, failure in zip(tests, failures, strict=True):
        print(f"{test['name']} ({test.get('fileName')}):", f"failed: {failure}" if failure else "passed")
    print(f"{failures.count(None):,} of {counted(len(tests), 'test')} passed.")
    return int(any(failures))
