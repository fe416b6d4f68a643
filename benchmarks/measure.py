"""Timing whole processes."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Contender:
    name: str
    command: list
    seconds: list = field(default_factory=list)
    megabytes: int = 0

    def run(self, folder):
        with tempfile.TemporaryFile("w+") as log:
            start = time.perf_counter()
            process = subprocess.Popen(list(map(str, self.command)), cwd=folder, stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
            self.seconds.append(time.perf_counter() - start)
            process.returncode = status
            log.seek(0)
            assert status == 0, log.read()[-3000:]
        self.megabytes = max(self.megabytes, usage.ru_maxrss // 1024)

    @property
    def median(self):
        return statistics.median(self.seconds)


@dataclass
class Case:
    """`reset` empties the destination, and `landed` sums up what is in it."""

    contenders: list
    reset: Callable
    landed: Callable
    expected: tuple

    def race(self, folder, rounds):
        """The contenders take turns, so that a busy spell of the machine slows them all."""
        for _ in range(rounds):
            for contender in self.contenders:
                self.reset()
                os.sync()
                time.sleep(1)  # for the Prefect server to finish with the last run's events
                contender.run(folder)
                assert self.landed() == self.expected, f"{contender.name} gave {self.landed()}, not {self.expected}"
