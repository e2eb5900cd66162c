"""A file as a Design to fit, whole or streamed; or as rows for a fit to predict."""

import pickle
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np
import pandas as pd

from tlambda.data.columns import Column, Marks, require_distinct
from tlambda.data.design import Design
from tlambda.data.features import Features
from tlambda.data.frames import count_labels, count_values
from tlambda.data.misreads import NUMERAL, LastRow, is_amount, why_not_categories
from tlambda.data.offsets import logged
from tlambda.data.stream_sample import can_stream
from tlambda.data.transform import Scale
from tlambda.errors import InputError
from tlambda.files.cells import Spelling
from tlambda.files.table import BLOCK_CELLS, Table, open_table
from tlambda.losses import Hinge, Logistic, Loss, Squared, as_loss
from tlambda.results.fit import Fit
from tlambda.util.arrays import Array, Mask
from tlambda.util.progress import tracked

STREAM_CELLS = 10_000_000
"""A larger table is streamed, if it has more than twice as many rows as columns."""
MANY_PASSES = 4
"""A loss that reads the rows at every step streams only a table this many times as large."""
MAX_LEVELS = 10_000
"""The most levels of a column declared categorical."""


@dataclass(frozen=True)
class DataFile:
    """A file's path, with the user's options for reading it."""

    path: Path
    drop_missing: bool = False
    missing: Sequence[str] | None = None
    decimal: str | None = None
    delimiter: str | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class Roles:
    """The names of the target, the features and other columns. Lists may be comma-separated."""

    target: str | Sequence[str]
    features: Sequence[str] | None = None
    drop: Sequence[str] | None = None
    categorical: Sequence[str] | None = None
    weights: str | None = None
    degree: int = 1
    offset: str | None = None
    exposure: str | None = None
    strata: str | None = None


def read_dataset(
    file: DataFile,
    roles: Roles,
    intercept: bool = True,
    scale: Scale = "none",
    progress: bool = False,
    loss: Loss | str = "squared",
) -> tuple[Design, list[str]]:
    """A file's Design, and notes on what was left out. A large file is streamed if it can be."""
    loss = as_loss(loss)
    lists = [roles.target] if isinstance(roles.target, str) else roles.target
    reader = _Reader(file, [*lists, *",".join(lists).split(",")], Marks(), progress)
    table = reader.table
    inputs, targets, others = _choose(table, roles, lists)
    names, outcomes = [table.names[j] for j in inputs], [*others.values(), *targets]
    require_distinct(names + [table.names[j] for j in outcomes])
    declared = set(table.find_all(roles.categorical, "--categorical"))
    text = declared | reader.find_text([j for j in inputs if j not in declared], outcomes)
    has_classes = loss.takes_labels([0]) and not targets[1:]
    text &= {*inputs, *targets} if has_classes else {*inputs}
    site = table.names[j := others.pop("--strata")] if "--strata" in others else None
    text |= {j} if site and (table.text is None or j in table.text) else set()
    numeric = {table.names[j]: j for j in inputs + outcomes if j not in text}
    labelled = {table.names[j]: j for j in inputs + outcomes if j in text}

    def read() -> Iterator[Any]:
        return (frame for frame, _ in reader.read(numeric, labelled, fitting=True))

    frames = read if _is_large(table.rows, len(names)) else list(read()).__iter__
    responses = [table.names[j] for j in targets]
    with_levels = {name: j in declared for name, j in labelled.items() if name != site}
    categories = _categories(frames(), with_levels, responses)
    is_whole = has_classes and targets[0] not in text and reader.has_whole_classes(targets[0], loss)
    columns = (categories.get(name) or Column(name, degree=roles.degree) for name in names)
    offset = next((table.names[j] for role, j in others.items() if role != "--weights"), None)
    marks = replace(reader.spelling.marks, offset=offset, is_exposure=roles.exposure is not None)
    features = Features.of_columns(columns, marks)

    is_numeric = features.count == len(names) and text.isdisjoint(inputs)  # nothing to encode

    def chunks() -> Iterator[tuple[Any, ...]]:
        for frame in _slices(frames(), features.count):
            known = {role: frame[table.names[j]].to_numpy() for role, j in others.items()}
            weights = known.pop("--weights", None)
            if weights is not None and weights.min() < 0:
                where = table.where(frame.index[weights.argmin()])
                raise InputError(f"--weights {roles.weights!r} is negative at {where}")
            if roles.exposure is not None:
                known["--exposure"] = logged(known["--exposure"], offset)
            X = frame.iloc[:, : len(names)].to_numpy() if is_numeric else features.encode(frame)
            y = frame[responses] if responses[1:] else frame[responses[0]].to_numpy()
            yield X, y.astype(int) if is_whole else y, weights, *known.values()

    is_one_pass = type(loss) is Squared
    rows = table.rows if is_one_pass else table.rows // MANY_PASSES
    few = np.outer([1.0, 2.0], np.ones(len(targets))).squeeze()
    K = len(loss.responses(few, ()) or [0])
    if not site and _is_large(rows, features.count + len(outcomes)) and can_stream(loss, few, K):
        source = chunks if is_one_pass or table.text is not None else _Spool(chunks())
        return Design.from_chunks(source, intercept, scale, features, loss), reader.notes()
    X, y, w, *known = (
        None if p[0] is None else np.concatenate(p) for p in zip(*chunks(), strict=True)
    )
    y = pd.DataFrame(y, columns=responses) if responses[1:] else y
    y = loss.stratified(y, np.concatenate([frame[site] for frame in frames()])) if site else y
    return Design.from_numbers(X, y, features, intercept, scale, w, loss, *known), reader.notes()


def predict_file(
    fit: Fit,
    file: DataFile,
    progress: bool = False,
    offset: str | None = None,
    exposure: str | None = None,
) -> tuple[Array, list[str]]:
    """A prediction for every row, NaN where one is dropped; and notes on the reading."""
    known = fit.setting.transform.features
    columns = known.columns or tuple(map(Column, known.names))
    reader = _Reader(file, [column.name for column in columns], known.marks, progress)
    positions = {c.name: reader.table.find(c.name, "the model's column") for c in columns}
    require_distinct([reader.table.names[j] for j in positions.values()], "of the model's columns")
    text = {column.name: positions.pop(column.name) for column in columns if column.levels}
    if offset and exposure:
        raise InputError("give --offset or --exposure, not both")
    is_exposure = bool(exposure) or (known.marks.is_exposure and not offset)
    if (offset := offset or exposure or known.marks.offset) is not None:
        positions[offset] = reader.table.find(offset, "--exposure" if is_exposure else "--offset")
    elif fit.setting.transform.has_offset:
        raise InputError("this model was fitted with an offset; name its column with --offset")
    features = replace(known, marks=Marks())  # the reader has applied the marks now in force
    parts, kind = [], object if fit.setting.inverse_link is Hinge.predict else float
    for frame, complete in reader.read(positions, text, fitting=False):
        parts.append(np.full((complete.size, *np.shape(fit.intercept)), np.nan, kind))
        if len(frame):
            if is_exposure:
                frame = frame.assign(**{str(offset): logged(frame[offset].to_numpy(), offset)})
            pieces = _slices([frame], features.count)
            parts[-1][complete] = np.concatenate(
                [
                    fit.predict(features.encode(piece), None if offset is None else piece[offset])
                    for piece in pieces
                ]
            )
    return np.concatenate(parts), reader.notes()


class _Spool:
    """Chunks in a temporary file, so that text is parsed once however many passes a fit takes."""

    def __init__(self, chunks: Iterable[Any]) -> None:
        with NamedTemporaryFile(prefix="tlambda-", delete=False) as file:
            self.path, self.count = Path(file.name), 0
            weakref.finalize(self, self.path.unlink)
            for chunk in chunks:
                pickle.dump(chunk, file, pickle.HIGHEST_PROTOCOL)
                self.count += 1

    def __call__(self) -> Iterator[Any]:
        with self.path.open("rb") as file:
            yield from (pickle.load(file) for _ in range(self.count))


class _Reader:
    """Reads a table's columns as checked frames, a block at a time, and counts the rows dropped."""

    def __init__(self, file: DataFile, wanted: list[str], saved: Marks, progress: bool) -> None:
        """Open the file, to be read with its own marks, or else with a model's `saved` ones."""
        marks = Marks(tuple(file.missing or ()) or saved.missing, file.decimal or saved.decimal)
        self.table = open_table(file.path, wanted, file.delimiter, file.sheet, marks.decimal or ".")
        self.spelling = Spelling(marks, typed=self.table.text is not None)
        self.file, self.progress = file, progress
        self.dropped, self.gaps = 0, Counter[int]()

    def find_text(self, inputs: list[int], outcomes: list[int]) -> set[int]:
        """The columns that hold text, by their types or else by the first block."""
        if self.table.text is not None:
            return set(self.table.text)
        for _, cells, _ in self.table.blocks(inputs + outcomes, [], self.spelling):
            self.spelling.learn_decimal(cells, self.table.plain_points)
            return set(np.compress(self.spelling.are_text(cells), inputs + outcomes).tolist())
        return set()

    def has_whole_classes(self, j: int, loss: Loss) -> bool:
        """Whether the numbers in target column j are integers. Refuses labels like 1.1 and 1.10."""
        blocks = self.table.blocks([], [j], self.spelling)
        seen = {cell.strip() for *_, cells in blocks for cell in set(cells.ravel())}
        cells = np.array(sorted(seen), object)
        values = self.spelling.numbers(cells)
        cells, values = cells[np.isfinite(values)], values[np.isfinite(values)]
        if not isinstance(loss, Logistic) or (abs(values - 0.5) > 0.5).any():  # not proportions
            first: dict[float, str] = {}
            for cell, value in zip(cells, values, strict=True):
                other = first.setdefault(value, cell)
                if cell.casefold() not in (other.casefold(), f"{other}{self.spelling.decimal}0"):
                    name = self.table.names[j]
                    raise InputError(
                        f"column {name!r} has {other!r} and {cell!r}, which are one number; spell "
                        f"them alike, or pass --categorical {name!r} if they are two classes"
                    )
        return not (values % 1).any() and bool((abs(values) < 2**53).all())

    def read(
        self, numeric: dict[str, int], text: dict[str, int], fitting: bool
    ) -> Iterator[tuple[Any, Mask]]:
        """Yield each block's complete rows as a frame, with the mask that selected them.

        `numeric` and `text` map column names to positions. For `fitting`, the target is the last
        numeric column, and a row of totals is refused.
        """
        self.dropped, self.gaps = 0, Counter()
        names, kept, last = [*numeric, *text], 0, None
        header, places = pd.Index(names), [*numeric.values(), *text.values()]
        count = 1 + self.table.rows * len(names) // BLOCK_CELLS
        blocks = self.table.blocks(list(numeric.values()), list(text.values()), self.spelling)
        for rows, cells, words in tracked(blocks, count, "Reading", self.progress and count > 3):
            self.spelling.learn_decimal(cells, self.table.plain_points)
            values, labels = self.spelling.numbers(cells), self.spelling.texts(words)
            absent = np.hstack([np.isnan(values), pd.isna(labels)])
            complete: Any = ~absent.any(axis=1)
            faulty = np.isinf(values).any(axis=1) | ~(complete | self.file.drop_missing)
            if faulty.any():
                i = int(faulty.argmax())
                where = self.table.where(rows[i])
                if fitting:  # a row of totals is the likelier cause of its own label or gap
                    _extended(last, values[: i + 1]).refuse_totals(where)
                raise self._fault(names, cells[i], values[i], absent[i], where)
            frame = pd.DataFrame(values, rows, header[: len(numeric)], copy=False)
            if text:
                frame = pd.concat([frame, pd.DataFrame(labels, rows, list(text))], axis=1)
            if not complete.all():
                self.dropped += int(np.count_nonzero(~complete))
                self.gaps += Counter(dict(zip(places, absent.sum(axis=0).tolist(), strict=True)))
                frame, values = frame[complete], values[complete.argsort(kind="stable")]
            if fitting:  # totals count the dropped rows too, which now come first
                last = _extended(last, values)
            kept += len(frame)
            final = frame.index[-1:]
            yield frame, complete
        if not kept + self.dropped:
            raise InputError(f"{self.file.path} has no rows of data")
        if fitting and not kept:
            worst = self.table.names[self.gaps.most_common(1)[0][0]]
            raise InputError(f"every row has a missing value, most often in {worst!r}; see --drop")
        if last and len(final):
            last.refuse_totals(self.table.where(final[0]))

    def _fault(
        self, names: list[str], cells: Any, values: Array, absent: Mask, where: str
    ) -> InputError:
        """The error for a row with a cell that is missing or is not a number."""
        if not np.isinf(values).any():
            return InputError(
                f"column {names[absent.argmax()]!r} has a missing value at {where}; fill it in, "
                "or pass --drop-missing to leave out such rows"
            )
        j = np.isinf(values).argmax()
        cell = str(cells[j]).strip()
        remedy = f"mend it, or pass --missing {cell!r} if it stands for a missing value"
        if NUMERAL.fullmatch(cell.replace(",", "").replace(".", "")):
            remedy = f"the decimal mark was taken to be {self.spelling.decimal!r}, so mend it, or "
            remedy += "name the mark with --decimal, which lets the other one group thousands"
        elif is_amount(cell):
            remedy = "write it as a plain number, with no unit and any minus sign in front"
        return InputError(
            f"column {names[j]!r} has {cell!r} at {where}, which is not a finite number; {remedy}"
        )

    def notes(self) -> list[str]:
        """Notes for the user on what the last pass assumed and left out."""
        notes, marks = list(self.table.notes), self.spelling.marks
        saved = [f"--missing {mark!r}" for mark in marks.missing or () if not self.file.missing]
        saved += [f"--decimal {marks.decimal!r}"] if marks.decimal != self.file.decimal else []
        if saved:
            notes.append(f"read with the model's {' '.join(saved)}")
        if self.file.drop_missing:
            worst = sorted(self.gaps, key=lambda j: (-self.gaps[j], j))[:5]
            most = ", ".join(f"{self.gaps[j]} in {self.table.names[j]!r}" for j in worst)
            rows = "1 row" if self.dropped == 1 else f"{self.dropped} rows"
            notes.append(f"dropped {rows} with missing values" + (most and f" ({most})"))
        return notes


def _extended(last: LastRow | None, values: Array) -> LastRow:
    """`last` updated with a further block of rows, in which a faulty cell counts as 0."""
    finite = np.isfinite(values)
    more = LastRow.of(values if finite.all() else np.where(finite, values, 0.0))
    return last.then(more) if last else more


def _is_large(rows: int, columns: int) -> bool:
    return rows * columns > STREAM_CELLS and rows > 2 * columns


def _choose(
    table: Table, roles: Roles, lists: Sequence[str]
) -> tuple[list[int], list[int], dict[str, int]]:
    """The positions of the inputs, of the targets, and of the other roles."""
    targets = table.find_all(lists, "--target")
    given = {"--weights": roles.weights, "--offset": roles.offset, "--exposure": roles.exposure}
    given["--strata"] = roles.strata
    if roles.offset is not None and roles.exposure is not None:
        raise InputError("give --offset or --exposure, not both")
    others = {role: table.find(name, role) for role, name in given.items() if name is not None}
    outcomes = [*others.values(), *targets]
    asked = table.find_all(roles.features, "--features")
    for j, uses in Counter(asked + outcomes).items():
        if uses > 1:
            raise InputError(
                f"column {table.names[j]!r} can be only one of --target, --weights, --offset, "
                "--exposure, --strata and --features"
            )
    left_out = {*outcomes, *table.find_all(roles.drop, "--drop"), *(() if asked else table.ignored)}
    inputs = [j for j in asked or range(len(table.names)) if j not in left_out]
    if not asked and (unnamed := [j for j in table.unnamed if j not in left_out]):
        raise InputError(
            f"column {unnamed[0] + 1} has values but no name; name it in the file, or pass "
            f"--drop {table.names[unnamed[0]]}"
        )
    if not inputs:
        raise InputError(f"no column is left to predict {table.names[outcomes[-1]]!r} from")
    return inputs, targets, others


def _categories(
    frames: Iterable[Any], declared: dict[str, bool], targets: Sequence[str]
) -> dict[str, Column]:
    """The levels of the text columns, each of which is `declared` categorical or must look so."""
    counts = {name: Counter[str]() for name in declared}
    for frame in frames if declared else ():
        for name, counted in count_values(frame, list(counts)).items():
            counts[name].update(count_labels(counted))
        if any(len(seen) > MAX_LEVELS for seen in counts.values()):
            break  # an identifier need not be counted to the end
    for name, seen in sorted(counts.items(), key=lambda item: -len(item[1])):
        is_target = name in targets
        if not declared[name] and (reason := why_not_categories(seen, is_target)):
            drop = "" if is_target else f"leave it out with --drop {name!r}, "
            aim = "make each value a class" if is_target else "give each value an indicator"
            raise InputError(
                f"column {name!r} {reason}; correct it, {drop}or pass --categorical "
                f"{name!r} to {aim}"
            )
        if len(seen) > MAX_LEVELS:
            remedy = "choose another --target" if is_target else "--drop it"
            raise InputError(
                f"column {name!r} is past the limit of {MAX_LEVELS:,} levels; {remedy}"
            )
    return {name: Column.of_counts(name, seen) for name, seen in counts.items()}


def _slices(frames: Iterable[Any], width: int) -> Iterator[Any]:
    """The frames in pieces that are still small when encoded as `width` features."""
    step = 1 + 2 * BLOCK_CELLS // width
    return (frame.iloc[at : at + step] for frame in frames for at in range(0, len(frame), step))
