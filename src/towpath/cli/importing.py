"""towpath import"""

import sys
from argparse import Namespace

from towpath.errors import ConfigError
from towpath.importers import embulk, fluentd
from towpath.importers.project import Import


def main(options: Namespace) -> int:
    tool = {"embulk": embulk, "fluentd": fluentd}[options.tool]
    paths = [path for given in options.files for path in (tool.files_in(given) if given.is_dir() else [given])]
    if not paths or (options.state and (len(paths) > 1 or tool is fluentd)):
        raise ConfigError("--state is for one Embulk file." if paths else "There is no configuration to import.")
    project, status = Import(options.out), 0
    for path in (each for each in paths if not each.name.startswith("_") or len(paths) == 1):
        try:
            written = project.add(path, tool.pipelines, options.state)
            print(f"{path}: {', '.join(map(str, written)) or 'nothing to import'}")
        except ConfigError as error:
            print(error, file=sys.stderr)
            status = error.exit_status
    print(f"Read {project.finish()} for what was kept, changed or refused.")
    return status
