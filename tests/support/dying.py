"""The towpath command, which notes each step that it takes and kills itself at one. Run as: dying.py STEP ARGUMENTS."""

import os
import signal
import sys
from pathlib import Path

from towpath.cli.main import main

# Python's methods and the built-in ones with which an embedded destination is changed.
STEPS = {"DuckDbSession.query", "DuckDbSession.write", "Path.replace", "rmtree", "fsync"}
taken = []


def watch(frame, event, callee):
    name = callee.__name__ if event.startswith("c_") else frame.f_code.co_qualname
    if name in STEPS:
        taken.append(f"{name} {frame.f_locals.get('sql', '')[:20]!r}")
        if len(taken) - 1 == int(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    __import__("towpath.flows.load_files")
    sys.setprofile(watch)
    status = main(sys.argv[2:])
    sys.setprofile(None)
    Path("steps.txt").write_text("\n".join(taken))
    sys.exit(status)
