"""The process in which a project's JavaScript runs. It reads the loader's input and writes its output."""

import os
import sys
from pathlib import Path

from py_mini_racer import JSEvalException, JSOOMException, MiniRacer

OUT_OF_MEMORY = 3  # an exit status


def main(most_bytes: int) -> int:
    engine = MiniRacer()
    engine.set_hard_memory_limit(most_bytes)
    engine.eval(Path(__file__).with_name("loader.js").read_text("utf-8"))
    compile_project = engine.eval("compileProject")
    assert callable(compile_project)
    try:
        sys.stdout.buffer.write(str(compile_project(sys.stdin.read())).encode())
    except JSOOMException:
        return OUT_OF_MEMORY
    except JSEvalException as error:
        print(error, file=sys.stderr)
        return OUT_OF_MEMORY if engine.was_hard_memory_limit_reached() else 1
    sys.stdout.flush()
    return 0


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1])))  # V8 is slow to shut down, and has nothing to save
