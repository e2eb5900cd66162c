"""The saved results as Markdown tables and one picture."""

import math
import re

from cases import ROWS, UNTUNED
from contenders import PEERS
from matplotlib.figure import Figure
from race import fastest, is_accurate

from tlambda.util.output import write_atomically

START, END = "<!-- results -->", "<!-- end of results -->"


def figure(value, down=False):
    """Three significant digits. A lower bound is rounded down, so that it stays true."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 2)
    return f"{(math.floor if down else round)(value / unit + 1e-9) * unit:.6g}"


def duration(entry):
    if entry.get("seconds") is None:
        return re.sub(r"[^\w .,:=-]", " ", entry.get("note", "–"))
    stopped, seconds = "stopped" in entry, entry["seconds"]
    value, unit = (1000 * seconds, "ms") if seconds < 1 else (seconds, "s")
    return f"{'> ' * stopped}{figure(value, stopped)} {unit}"


def with_error(entry):
    return duration(entry) + (f", error {entry['excess']:.0e}" if "excess" in entry else "")


def speedup(entries):
    """The fastest peer's time over ours, and whether that is only a lower bound; or None."""
    leader = fastest(entries)
    if leader is None or not is_accurate(entries["ours"]):
        return None
    return entries[leader]["seconds"] / entries["ours"]["seconds"], "stopped" in entries[leader]


def headline(row, entries):
    """Our time, the fastest peer and its time, the ratio, and whether it meets the target."""
    ours = entries["ours"]
    if not (found := speedup(entries)):
        return [with_error(ours), "none was accurate" if is_accurate(ours) else "–", "–", "–"]
    (ratio, is_bound), leader = found, fastest(entries)
    peer = "all" if is_bound else PEERS[leader].label
    met = (
        ""
        if not row.target
        else "yes"
        if ratio >= row.target
        else "unknown"
        if is_bound
        else "**no**"
    )
    shown = f"{'> ' * is_bound}{figure(ratio, down=True)}×"
    return [duration(ours), f"{peer}: {duration(entries[leader])}", shown, met]


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    text = "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
    return f"### {title}\n\n{text}\n\n" if rows else ""


def summary_table(title, records, threads):
    rows = [
        [*row, f"{row.target:.3g}×" if row.target else "–", *headline(row, entries)]
        for row, record in records.items()
        if (entries := record["threads"].get(threads))
    ]
    header = ["Job", "Data", "Target", "tlambda", "Fastest peer", "Ratio", "Met"]
    return table(f"{title}, {_threads(threads)}", header, rows)


def peer_table(records, counts):
    rows = []
    for row, record in records.items():
        for name in ["ours", *row.peers]:
            entries = [record["threads"].get(count, {}).get(name, {}) for count in counts]
            tuned = next((entry for entry in entries if "digits" in entry), {})
            tol = f"1e-{tuned['digits']}" if tuned and PEERS[name].loosest else "–"
            cells = [duration(e) if is_accurate(e) else with_error(e) for e in entries]
            defaults = tuned if name == "ours" else record.get("defaults", {}).get(name, {})
            title = row if name == "ours" else ""
            rows.append([title, PEERS[name].label, tol, *cells, with_error(defaults)])
    header = ["Row", "Library", "Tolerance", *map(_threads, counts), "At its defaults"]
    return table("Every peer", header, rows)


def _threads(count):
    return "1 thread" if count == "1" else f"{count} threads"


def picture(records, counts):
    rows = [row for row in records if row.target]
    chart = Figure(figsize=(8, 1.2 + 0.26 * len(rows)), layout="constrained")
    ax = chart.subplots()
    ax.axvline(1, color="0.6", linewidth=0.8)
    ax.plot([row.target for row in rows], range(len(rows)), "k|", markersize=11, label="target")
    for k, count in enumerate(counts):
        ax.plot([], [], "o", color=f"C{k}", label=_threads(count))
        for i, row in enumerate(rows):
            if found := speedup(records[row]["threads"].get(count, {})):
                place = i + 0.25 * (k - (len(counts) - 1) / 2)
                ax.plot(found[0], place, ">" if found[1] else "o", color=f"C{k}", markersize=5)
    ax.plot([], [], ">", color="0.4", label="at least: every peer was stopped")
    ax.set(xscale="log", xlabel="the fastest peer's time over tlambda's, at equal accuracy")
    ax.set(yticks=range(len(rows)), yticklabels=map(str, rows), ylim=(len(rows), -1))
    ax.xaxis.set_major_formatter("{x:g}×")
    ax.grid(axis="y", color="0.92")
    chart.legend(loc="outside upper center", ncols=4, frameon=False)
    return chart


def publish(results, page):
    """Replace what stands between the page's markers, and draw the picture beside it."""
    records = {row: results["rows"][str(row)] for row in ROWS if str(row) in results["rows"]}
    counts = sorted({count for record in records.values() for count in record["threads"]}, key=int)
    text = f"{results['machine']}\n\n![Speed beside the fastest peer](images/benchmarks.png)\n\n"
    for title, untuned in ("Targets", False), ("Other data", True):
        chosen = {row: r for row, r in records.items() if (row.shape in UNTUNED) == untuned}
        text += "".join(summary_table(title, chosen, count) for count in counts)
    footprints = [
        [what, value, f"{ratio:.2f} × {base}", target]
        for lines in results["footprints"].values()
        for what, value, ratio, base, target in lines
    ]
    text += table("Memory and start-up", ["What", "Measured", "Ratio", "Target"], footprints)
    text += peer_table(records, counts)

    (page.parent / "images").mkdir(exist_ok=True)
    picture(records, counts).savefig(page.parent / "images" / "benchmarks.png", dpi=150)
    before, rest = page.read_text(encoding="utf-8").split(START)
    write_atomically(page, f"{before}{START}\n\n{text}{END}{rest.split(END)[1]}")
