"""One case: our time, and each peer's at the loosest tolerance that is accurate."""

import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from cases import Judge
from contenders import PEERS
from record import OURS, Timing

HERE = Path(__file__).parent
ACCURACY, TIGHTEST = 1e-8, 16

LOST, OUTRUN = 8.0, 1.2
"""A peer is stopped at these multiples of our time, and of an accurate peer's."""

COLD, LONGEST = 0.15, 12.0
"""Seconds: what a first call gets beyond that, as its memory is cold; and the longest cap."""


class Workers:
    """A lasting process on one thread for each environment, started when first needed."""

    def __init__(self, adelie_python):
        self.commands = {
            "python": [sys.executable, HERE / "worker.py"],
            "adelie": [adelie_python, HERE / "worker.py"],
            "R": ["Rscript", HERE / "glmnet.R"],
        }
        self.running = {}

    def ask(self, name, *request):
        where = PEERS[name].runs_in
        command = self.commands[where]
        if not shutil.which(command[0]):
            return "not installed"
        if where not in self.running:
            one = {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
            env = os.environ | one | ({"PYTHONPATH": ""} if where == "adelie" else {})
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self.running[where] = subprocess.Popen(command, env=env, **pipes)
        worker = self.running[where]
        print(name, *request, sep="\t", file=worker.stdin, flush=True)
        if reply := worker.stdout.readline().strip():
            return reply
        return f"failed: exit status {self.running.pop(where).wait()}"

    def close(self):
        for worker in self.running.values():
            worker.communicate()


class NoAnswerError(Exception):
    """A library is absent, or failed."""


class Race:
    def __init__(self, job, data, folder, workers):
        self.job, self.folder, self.workers = job, folder, workers
        case, tiny = job.case(data), job.case(data.shrunk(5000))
        case.save(folder / "case")
        tiny._replace(lams=tiny.lams[:10]).save(folder / "tiny")
        self.judge, self.scores = Judge(case), {}

    def timings(self, digits, hints):
        """`digits` has each peer's tolerance on this case, or gets it. `hints` are from others."""
        ours = self.run("ours", None, 10 * LONGEST)
        timings, limit = [], min(LOST * ours.seconds, LONGEST)
        cap = limit
        for name in self.job.peers.split():
            try:
                timings.append(timing := self.search(name, digits, hints, cap))
                if PEERS[name].default_is_loose:
                    default = self.run(name, None, limit)
                    timings += [default._replace(kind="default")] * (default.kind != "stopped")
            except NoAnswerError as error:
                print(f"{self.job}: {name}: {error}", file=sys.stderr)
                continue
            if timing.kind == "accurate":
                cap = min(cap, OUTRUN * timing.seconds)
        return [ours._replace(library=OURS, error=self.judge.error(self.scores["ours"])), *timings]

    def run(self, name, digits, cap):
        """One measurement at a tolerance of 10^-digits, or at the defaults if that is None."""
        label, tol = PEERS[name].label, digits and 10.0**-digits
        reply = self.workers.ask(name, self.folder, tol or 0, cap + COLD)
        if reply == "stopped":
            return Timing(label, cap, "stopped", tol)
        if not reply[0].isdigit():
            raise NoAnswerError(reply)
        if name == "gram":
            return Timing(label, float(reply), "floor")
        try:
            self.scores[name] = self.judge.scores(np.fromfile(self.folder / "answer"))
        except ValueError as error:
            raise NoAnswerError("it gave up before the end of the path") from error
        error = self.judge.error(self.scores[name])
        kind = "accurate" if error <= ACCURACY else "inaccurate"
        return Timing(label, float(reply), kind, tol, error)

    def search(self, name, known, hints, cap):
        """Tighten to the first power of ten that is accurate, or too slow."""
        if PEERS[name].loosest is None:
            return self.run(name, TIGHTEST, cap)._replace(tolerance=None)
        least = known.get(name, PEERS[name].loosest)
        digits = known.get(name, hints.get(name, least))
        timing, too_loose = self.run(name, digits, cap), least - 1
        while timing.kind == "inaccurate" and digits < TIGHTEST and math.isfinite(timing.error):
            stride = max(1, round(0.6 * math.log10(timing.error / ACCURACY)))
            too_loose, digits = digits, min(digits + stride, TIGHTEST)
            timing = self.run(name, digits, cap)
        while digits - 1 > too_loose:  # a stride or a hint may have gone too far
            if (looser := self.run(name, digits - 1, cap)).kind == "inaccurate":
                break
            timing, digits = looser, digits - 1
        known[name] = digits
        return timing
