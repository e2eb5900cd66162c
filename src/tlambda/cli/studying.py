"""The commands that study a problem: verify, compare, cv and report."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import tlambda as tl
from tlambda.cli import options as o
from tlambda.cli.options import ModelOptions, Reading
from tlambda.cli.outputs import Json, Outputs, Status, is_watched, require_separate, write
from tlambda.duality.levels import one_of
from tlambda.files.model import fit_record, to_json
from tlambda.results.display import Summary
from tlambda.util.output import write_atomically
from tlambda.util.progress import spinner

_VERDICTS = {
    "equivalent": Status.DONE,
    "different": Status.DIFFERENT,
    "inconclusive": Status.UNTRUSTWORTHY,
}


def verify(
    reading: Reading,
    model: ModelOptions,
    *,
    t: o.Budget = None,
    lam: o.Lam = None,
    rtol: Annotated[
        float, Option(help="The relative rounding of --t and --lam: 5e-3 for three digits.")
    ] = 1e-6,
    solver: Annotated[str, Option(metavar="NAME", help="The cvxpy solver.")] = "auto",
    outputs: Outputs,
) -> Status:
    """Check that budget and penalty give the same fit.

    Give --t or --lam to find the other, or both to test a claimed pair.

    \b
    Examples:
      tlambda verify examples/diabetes.csv --target y --t 50 --scale standard
      tlambda verify data.csv --target y --penalty ridge --t 3 --lam 2.1 --rtol 5e-3
    """
    if t is None and lam is None:
        raise tl.InputError("give --t, or --lam, or both to test a claimed pair")
    levels = model.level(t, "--t"), model.level(lam, "--lam")
    outputs.check(model.inputs(reading))
    problem = model.pose(reading)
    with spinner("Verifying", is_watched()):
        result = tl.verify(problem, *levels, solver=solver, rtol=rtol)
    outputs.deliver(
        result.summary(),
        result.to_dict(),
        result,
        lambda ax: tl.plot.tradeoff(problem, t=result.t, ax=ax),
    )
    return _VERDICTS[result.verdict]


def compare(
    reading: Reading,
    model: ModelOptions,
    *,
    t: o.Budget = None,
    lam: o.Lam = None,
    accuracy: Annotated[float | None, Option(help="Time each solver to this duality gap.")] = None,
    solver: Annotated[str | None, Option(metavar="A,B", help="Only these solvers.")] = None,
    encoding: Annotated[str | None, Option(metavar="A,B", help="Only these encodings.")] = None,
    jobs: o.Jobs = None,
    outputs: Outputs,
) -> Status:
    """Time and judge every form, encoding and solver.

    \b
    Examples:
      tlambda compare examples/diabetes.csv --target y --t 50 --scale standard
      tlambda compare data.csv --target y --lam 10 --accuracy 1e-6 --output table.tex
    """
    one_of(t, lam, ("--t", "--lam"))
    levels = model.level(t, "--t"), model.level(lam, "--lam")
    outputs.check(model.inputs(reading))
    problem = model.pose(reading)
    frame = tl.compare(
        problem,
        *levels,
        accuracy=accuracy,
        solvers=solver.split(",") if solver and solver != "auto" else None,
        encodings=encoding.split(",") if encoding else None,
        n_jobs=jobs,
        progress=is_watched(),
    )
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    summary = _comparison(f"{problem._setting.title}, compared", frame.attrs, rows)
    outputs.deliver(
        summary, frame.attrs | {"rows": rows}, frame, lambda ax: tl.plot.comparison(frame, ax)
    )
    return Status.DONE if any(row["status"] == "ok" for row in rows) else Status.UNTRUSTWORTHY


def cv(
    reading: Reading,
    model: ModelOptions,
    *,
    over: Annotated[
        str, Option(metavar="LEVEL", help="What to choose: lam, t or fraction.")
    ] = "lam",
    grid: Annotated[
        list[str] | None,
        Option(metavar="V,V", help="Values to try; for --penalty A,B, once a point, or search."),
    ] = None,
    folds: Annotated[
        str, Option(metavar="N", help="How many shuffled folds; or loo, to leave one row out.")
    ] = "10",
    seed: Annotated[int, Option(help="The seed of the shuffle.")] = 0,
    scoring: Annotated[
        str | None, Option(metavar="NAME", help="A scikit-learn scorer, such as roc_auc.")
    ] = None,
    solver: o.Solver = "auto",
    jobs: o.Jobs = None,
    save: o.Save = None,
    one_se: Annotated[
        bool, Option("--one-se", help="Save the one-standard-error fit, not the best.")
    ] = False,
    outputs: Outputs,
) -> Status:
    """Choose lambda or t by cross-validation.

    Give --penalty more than once to compare penalties on the same folds; --save then takes the
    one of least error.

    \b
    Examples:
      tlambda cv examples/diabetes.csv --target y --scale standard --plot cv.png
      tlambda cv data.csv --target y --over t --folds 5 --save model.json --one-se
      tlambda cv data.csv --target y --penalty lasso --penalty ridge -o table.tex
    """
    outputs.check(model.inputs(reading), save)
    problems = model.pose_each(reading)
    grids = {k: o.points(grid, "--grid", len(p._setting.several) or 1) for k, p in problems.items()}
    splits = int(folds) if folds.isdecimal() else folds
    study = tl.cross_validate(
        problems, over, splits, seed, grids, jobs, is_watched(), solver=solver, scoring=scoring
    )
    winner = study[study.best]
    if save:
        tl.save(winner.one_se if one_se else winner.best, save)
    result: Any = winner
    record = _choices(winner)
    if len(study) > 1:
        rows = study.to_frame().to_dict("index")
        each = {key: _choices(study[key]) | {"row": rows[key]} for key in study}
        result, record = study, {"best": study.best, "problems": each}
    outputs.deliver(
        result.summary(), record, result, lambda ax: tl.plot.cross_validation(result, ax)
    )
    return Status.DONE


def _choices(result: tl.CrossValidation) -> dict[str, Any]:
    """A cross-validation's curve and its two chosen fits, as `--json` prints them."""
    names = "over", "best_index", "one_se_index", "at_edge", "grid", "mean", "se", "gcv", "exact"
    record = {"best": fit_record(result.best), "one_se": fit_record(result.one_se)}
    return record | {name: getattr(result, name) for name in names if hasattr(result, name)}


def report(
    reading: Reading,
    model: ModelOptions,
    t: o.Budget = None,
    lam: o.Lam = None,
    solver: o.Solver = "auto",
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="By default NAME-report.html, here."),
    ] = None,
    json: Json = False,
) -> Status:
    """Write one HTML page: fit, verification and plots.

    With neither --t nor --lam, cross-validation chooses lambda.

    \b
    Examples:
      tlambda report examples/diabetes.csv --target y --scale standard
      tlambda report data.csv --target y --t 50 --output report.html
    """
    output = output or Path(f"{reading.path.stem}-report.html")
    require_separate(model.inputs(reading), [output])
    title = f"{', '.join(model.target)} in {reading.path.name}"
    levels = model.level(t, "--t"), model.level(lam, "--lam")
    problem = model.pose(reading)
    with spinner("Writing the report", is_watched()):
        write_atomically(output, tl.html_report(problem, *levels, title, solver))
    write(to_json({"report": str(output)}) if json else f"wrote {output}\n")
    return Status.DONE


def _comparison(title: str, levels: dict[str, float], rows: list[dict[str, Any]]) -> Summary:
    """A comparison's summary: the columns that fit a terminal and each reason for failure once."""

    def shown(row: dict[str, Any]) -> list[Any]:
        seconds, errors = row["total_seconds"], (row["gap"], row["lam_error"])
        return [
            *(row[name] or "" for name in ("form", "encoding", "solver", "status")),
            None if seconds is None else f"{1000 * seconds:.1f}",
            *(None if error is None else f"{error:.0e}" for error in errors),
        ]

    reasons = {row["reason"]: row["status"] for row in rows if row["reason"]}
    facts = [*levels.items(), *((status, reason) for reason, status in reasons.items())]
    header = ["form", "encoding", "solver", "status", "ms", "gap", "lam error"]
    return Summary(title, facts, header, list(map(shown, rows)))
