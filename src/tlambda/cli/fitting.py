"""The commands that make and use fits: fit, path and predict."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tlambda as tl
from tlambda.cli import options as o
from tlambda.cli.options import ModelOptions, Reading
from tlambda.cli.outputs import MAX_ROWS, Outputs, Status, is_watched, note, require_separate, write
from tlambda.files.model import fit_record, to_json
from tlambda.results.display import Summary
from tlambda.studies.trace import AXES
from tlambda.util.output import write_atomically
from tlambda.util.progress import spinner


def fit(
    reading: Reading,
    model: ModelOptions,
    *,
    t: o.Budget = None,
    lam: o.Lam = None,
    fraction: Annotated[
        list[str] | None,
        Option(metavar="S", help="The budget, as a share of the unpenalized fit's."),
    ] = None,
    rss: Annotated[
        float | None, Option(help="Minimize the penalty, with RSS at most this.")
    ] = None,
    max_loss: Annotated[float | None, Option(help="Like --rss, for any loss.")] = None,
    solver: o.Solver = "auto",
    encoding: o.Encoding = None,
    polish: o.Polish = True,
    tol: o.Tol = None,
    save: o.Save = None,
    outputs: Outputs,
) -> Status:
    """Fit at a budget --t, a multiplier --lam or a bound --rss.

    \b
    Examples:
      tlambda fit examples/diabetes.csv --target y --t 50 --scale standard
      tlambda fit data.xlsx --target y --penalty ridge --lam 10 --save model.json
      tlambda fit data.csv --target y --penalty lasso,fused_lasso --t 50,40
      tlambda fit data.csv --target y --penalty my_file.py:huber --lam 10 --json
    """
    if [t, lam, fraction, rss, max_loss].count(None) != 4:
        raise tl.InputError(
            "give exactly one of --t, --lam, --fraction and --rss (or --max-loss); "
            "`tlambda cv` chooses one"
        )
    if encoding and not (t or fraction):
        raise tl.InputError("--encoding is a way to write a budget, so it needs --t")
    t, lam = model.level(t, "--t"), model.level(lam, "--lam")
    fraction = model.level(fraction, "--fraction")
    outputs.check(model.inputs(reading), save)
    problem = model.pose(reading)
    if rss is not None:
        problem.design.require_squared("--rss", "use --max-loss")
    with spinner("Fitting", is_watched()):
        if t is not None:
            result = problem.constrained(t, solver, encoding, polish, tol)
        elif fraction is not None:
            result = problem.constrained(None, solver, encoding, polish, tol, fraction=fraction)
        elif lam is not None:
            result = problem.penalized(lam, solver, polish, tol)
        else:
            result = problem.residual(max_loss, solver, polish, tol, rss=rss)
    if save:
        tl.save(result, save)
    outputs.deliver(
        _summary(result), fit_record(result), result, lambda ax: tl.plot.coefficients(result, ax)
    )
    return _status([result])


def path(
    reading: Reading,
    model: ModelOptions,
    *,
    t: Annotated[
        list[str] | None, Option("--t", metavar="T,T", help="Budgets to solve at.")
    ] = None,
    lam: Annotated[list[str] | None, Option(metavar="L,L", help="Multipliers to solve at.")] = None,
    points: Annotated[int, Option(min=1, max=10_000, help="The default grid's size.")] = 100,
    knots: Annotated[
        bool, Option("--knots", help="Every bend of a piecewise linear path.")
    ] = False,
    against: Annotated[
        str, Option(metavar="AXIS", help="Plot against t, lam, fraction or df.")
    ] = "t",
    solver: o.Solver = "auto",
    encoding: o.Encoding = None,
    polish: o.Polish = True,
    tol: o.Tol = None,
    outputs: Outputs,
) -> Status:
    """Fit along a grid of budgets or multipliers.

    \b
    Examples:
      tlambda path examples/diabetes.csv --target y --scale standard --knots
      tlambda path data.csv --target y --t 10,20,50 --output path.csv
      tlambda path data.csv --target y --penalty lasso,ridge --t 20,90 --t 50,400
      tlambda path data.csv --target y --penalty ridge --plot path.pdf --against df
    """
    if knots and (t or lam or encoding or tol or solver != "auto"):
        raise tl.InputError("--knots goes with none of --t, --lam, --solver, --encoding and --tol")
    if against.rstrip("0123456789") not in AXES:
        raise tl.InputError(f"--against {against!r} is unknown; use one of {', '.join(AXES)}")
    grid = o.points(lam, "--lam", len(model.specs)), o.points(t, "--t", len(model.specs))
    if model.specs[1:] and not (t or lam):
        raise tl.InputError("for several penalties, give --t A,B or --lam A,B once for each point")
    outputs.check(model.inputs(reading))
    problem = model.pose(reading)
    how: dict[str, Any] = {"solver": solver, "encoding": encoding, "polish": polish, "tol": tol}
    with spinner("Fitting", is_watched()):
        result = problem.knots() if knots else problem.path(*grid, points=points, **how)
    record = {
        "penalty": result.setting.penalty,
        "lams": result.lams,
        "highest_lams": result.highest_lams,
        "ts": result.ts,
        "rss": result.rss,
        "losses": result.losses,
        "dfs": result.dfs,
        "intercepts": result.intercepts,
        "feature_names": result.feature_names,
        "responses": result.setting.transform.responses,
        "coefs": result.coefs,
        "gaps": [point.certificate.gap for point in result.provenance],
    }
    outputs.deliver(result.summary(), record, result, lambda ax: tl.plot.path(result, against, ax))
    return _status(result)


def predict(
    saved: Annotated[Path, Argument(metavar="MODEL", help="A file that --save wrote.")],
    reading: Reading,
    offset: Annotated[
        str | None, Option(metavar="COLUMN", help="The offset, if not in the model's own column.")
    ] = None,
    exposure: Annotated[
        str | None, Option(metavar="COLUMN", help="The same, where it is still to be logged.")
    ] = None,
    linear: Annotated[
        bool, Option("--linear-predictor", help="Give eta, without the loss's inverse link.")
    ] = False,
    json: Annotated[bool, Option("--json", help="Give JSON in place of CSV.")] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write to this file.")
    ] = None,
) -> Status:
    """Apply a saved model to each row of a file.

    Columns are found by name, and read with the model's --missing and --decimal unless others are
    given. A row left out by --drop-missing keeps its place, with no value. Under logistic loss
    the value is the probability of the later class in sorted order. A model of several targets or
    classes gives a column for each.

    \b
    Examples:
      tlambda predict model.json new.csv
      tlambda predict model.json new.parquet --output predictions.csv
    """
    import numpy as np
    import pandas as pd

    from tlambda.files.dataset import predict_file

    require_separate([saved, reading.path], [output])
    suffix = ".json" if json else ".csv"
    if output and output.suffix.lower() not in (suffix, ".txt"):
        raise tl.InputError(f"--output {output} must end in {suffix}, or .txt")
    model = tl.load(saved)
    if linear:
        model = replace(model, setting=replace(model.setting, inverse_link=np.asarray))
    values, notes = predict_file(model, reading.file(), is_watched(), offset, exposure)
    for message in notes:
        note(message)
    responses = model.setting.transform.responses
    if json:
        text = to_json({"predictions": values} | ({"responses": responses} if responses else {}))
    elif values.dtype == object:  # labels
        text = tl.to_csv(pd.DataFrame({"prediction": values}))
    else:  # a line with nothing on it would be skipped by whatever reads this
        header = tl.to_csv(pd.DataFrame(columns=responses or ["prediction"])).removesuffix("\r\n")
        rows = (",".join(map(repr, row)) for row in values.reshape(len(values), -1).tolist())
        text = header + "\n".join(["", *rows, ""]).replace("nan", '""')
    if output:
        write_atomically(output, text)
    else:
        write(text)
    return Status.DONE


def _summary(result: tl.Fit) -> Summary:
    """The fit's summary. If it has very many coefficients, the zeros are left out."""
    summary = result.summary()
    if len(summary.rows) <= MAX_ROWS:
        return summary
    rows = [summary.rows[j] for j in sorted(set(result.coef.nonzero()[0].tolist()))]
    facts = [*summary.facts, ("zeros, not shown", len(summary.rows) - len(rows))]
    return replace(summary, facts=facts, rows=rows)


def _status(fits: tl.Path | list[tl.Fit]) -> Status:
    """The exit status for these fits, with a warning if one misses its certificate."""
    if all(fit.certificate.passed for fit in fits):
        return Status.DONE
    note("the solver's own answer misses its tolerance; --no-polish left it as it is", "warning")
    return Status.UNTRUSTWORTHY
