"""One row of the table: our time, and each peer's at the loosest tolerance that is accurate."""

import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from cases import JOBS, Judge, make_case
from contenders import PEERS

HERE = Path(__file__).parent
ACCURACY, TIGHTEST = 1e-8, 16
OUR_CAP = 120.0


class Workers:
    """A lasting process for each environment, started when first needed."""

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
            unlimited = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self.running[where] = subprocess.Popen(command, env=unlimited, **pipes)
        worker = self.running[where]
        print(name, *request, sep="\t", file=worker.stdin, flush=True)
        if reply := worker.stdout.readline().strip():
            return reply
        return f"failed: exit status {self.running.pop(where).wait()}"

    def close(self):
        for worker in self.running.values():
            worker.communicate()


def is_accurate(entry):
    return entry.get("excess", math.inf) <= ACCURACY


def fastest(entries):
    """The peer with the least time at equal accuracy, or the least bound on that; or None."""
    times = {
        name: entry["seconds"]
        for name, entry in entries.items()
        if name != "ours" and (is_accurate(entry) or "stopped" in entry)
    }
    return min(times, key=times.get, default=None)


class Race:
    """An entry has `seconds` and `excess`; or `seconds` and `stopped`; or only a `note`."""

    def __init__(self, row, folder, workers, options):
        self.row, self.folder, self.workers, self.options = row, folder, workers, options
        job = JOBS[row.job]
        case = make_case(job, row.data.shrunk(20) if options.quick else row.data)
        case.save(folder / "case")
        tiny = make_case(job, row.data.shrunk(5000))
        tiny._replace(lams=tiny.lams[:10], ts=tiny.ts[:10]).save(folder / "tiny")
        self.judge, self.scores = Judge(case), {}

    def run(self, name, digits, threads, cap, window=0.0):
        """One measurement at a tolerance of 10^-digits, or at the defaults if that is None."""
        tol = 0 if digits is None else 10.0**-digits
        reply = self.workers.ask(name, self.folder, tol, threads, cap, window)
        if reply == "stopped":
            return {"digits": digits, "seconds": cap, "stopped": True}
        if not reply[0].isdigit():
            return {"note": reply}
        entry = {"digits": digits, "seconds": float(reply)}
        if name == "gram":
            return entry | {"excess": 0.0}
        case, answer = self.judge.case, np.fromfile(self.folder / "answer")
        width = 1 if case.task in ("cv", "loo") else case.X.shape[1] + 1
        if answer.size != case.lams.size * width or not np.isfinite(answer).all():
            return {"note": "gave up before the end"}
        self.scores[name] = self.judge.scores(answer.reshape(-1, width))
        return entry | {"excess": self.judge.excess(self.scores[name])}

    def search(self, name, digits, threads, cap):
        """Tighten from 10^-digits to the first power of ten that is accurate, or too slow."""
        entry, too_loose = self.run(name, digits, threads, cap), digits - 1
        if PEERS[name].loosest is None:
            return entry
        misses = []
        while entry.get("excess", 0) > ACCURACY and digits < TIGHTEST:
            misses.append(entry)
            stride = max(1, round(0.6 * math.log10(entry["excess"] / ACCURACY)))
            too_loose, digits = digits, min(digits + stride, TIGHTEST)
            entry = self.run(name, digits, threads, cap)
        if "stopped" in entry and misses[1:] and misses[-1]["excess"] > 0.99 * misses[-2]["excess"]:
            return misses[-1]  # it converges to another answer, which is no proof of slowness
        for looser in range(digits - 1, too_loose, -1):  # a stride may have gone too far
            if (trial := self.run(name, looser, threads, cap)).get("excess", 0) > ACCURACY:
                break
            entry = trial
        return entry

    def settle(self, name, earlier, threads, cap):
        """A peer's entry, starting from the tolerance that an `earlier` one found."""
        if "excess" in earlier and not is_accurate(earlier):
            return earlier | {"seconds": None}
        entry = earlier
        if not is_accurate(entry):
            start = earlier.get("digits") or PEERS[name].loosest or TIGHTEST
            entry = self.search(name, start, threads, cap)
            cap = max(cap, 2 * entry.get("seconds", 0))  # it came in under the cap, so time it
        if is_accurate(entry):
            entry = self.run(name, entry["digits"], threads, cap, self.options.window)
        return entry

    def cap(self, entries):
        """Past this a peer has lost to us by the target, or to another peer."""
        options, ours = self.options, entries["ours"]["seconds"]
        beaten = max(options.patience * (self.row.target or 2) * ours, options.floor)
        rivals = [e["seconds"] for name, e in entries.items() if name != "ours" and is_accurate(e)]
        outrun = max(options.patience * min(rivals, default=math.inf), options.floor / 6)
        return min(beaten, outrun, options.limit)

    def race(self, record, threads):
        """Fill in `record` at this many threads. Of peers already there, redo only the fastest."""
        tolerances = next(iter(record.setdefault("threads", {}).values()), {})
        entries = dict(record["threads"].get(str(threads), {}))
        leader = fastest(entries)
        earlier = {leader: entries.pop(leader)} if leader else {}
        entries["ours"] = self.run("ours", None, threads, OUR_CAP, 2 * self.options.window)
        if "excess" in entries["ours"]:
            first = leader or fastest(tolerances)
            for name in sorted(self.row.peers, key=lambda name: name != first):
                cap, old = self.cap(entries), entries.get(name, {})
                if old and "note" not in old and not ("stopped" in old and old["seconds"] < cap):
                    continue
                known = old or earlier.get(name) or tolerances.get(name, {})
                entries[name] = self.settle(name, known, threads, cap)
                self.at_defaults(record, name, entries[name], threads, cap)
            entries["ours"]["excess"] = self.judge.excess(self.scores["ours"])
        record["threads"][str(threads)] = entries

    def at_defaults(self, record, name, entry, threads, cap):
        """Once, on one thread; and not if a tolerance as loose as its own was too slow."""
        defaults = record.setdefault("defaults", {})
        hopeless = "stopped" in entry and entry["digits"] <= PEERS[name].default
        if threads == 1 and name not in (*defaults, "gram") and not (hopeless or "note" in entry):
            defaults[name] = once = self.run(name, None, threads, cap)
            if "excess" in once and once["seconds"] < 1:  # short enough for a cold start to show
                defaults[name] = self.run(name, None, threads, cap, self.options.window / 2)
