"""Resamples of a dataset. They keep its coding, and so the names of its columns."""

from typing import NamedTuple

import numpy as np

from sk_aic._design.dataset import Dataset, Grouping, check_groupings, geometry_of, read_response
from sk_aic._linalg.reduction import Rows
from sk_aic._options import Options
from sk_aic._types import Floats, Ints


class Source(NamedTuple):
    data: Dataset
    matrix: Floats
    estimable: Ints  # the design columns that can have a coefficient in the whole data

    def resample(self, options: Options, rng: np.random.Generator) -> Dataset:
        """Where weights repeat rows, a row that is drawn twice is fitted once."""
        data, groupings = self.data, []
        if data.groupings:
            rows, groupings = _whole_groups(data.groupings, rng)
            outcomes = data.outcomes.take(rows)
        elif data.weights.are_given and data.weights.kind != "frequency":
            rows = np.sort(rng.integers(len(self.matrix), size=len(self.matrix)))
            outcomes = data.outcomes.take(rows)
        else:
            total = data.weights.values.sum()
            counts = rng.multinomial(int(total), data.weights.values / total)
            rows = counts.nonzero()[0]
            if options.refits and not data.weights.are_given:  # the estimator may take no weights
                rows = rows.repeat(counts[rows])
            outcomes = data.outcomes.take(rows)
            if len(rows) < total:
                outcomes = outcomes._replace(
                    weights=counts[rows].astype(float), weight_type="frequency"
                )
        target = outcomes.target()
        response = read_response(options, target)[1]
        if data.response.classes is not None and len(response.classes) < len(data.response.classes):  # type: ignore[arg-type]
            raise ValueError("The resample lacks a class of y.")
        design = data.design._replace(
            rows=Rows(len(rows), self.matrix[rows].__getitem__, data.design.rows.epsilon)
        )
        offset = None if data.offset is None else data.offset[rows]
        return data._replace(
            design=design,
            response=response,
            weights=target.weights,
            offset=offset,
            groupings=groupings,
        )


def source_of(data: Dataset, intercept: bool) -> Source:
    """It holds nothing that a worker could not be sent."""
    matrix, design = np.asarray(data.design.rows.read(slice(None)), dtype=float), data.design
    estimable = np.sort(geometry_of(data, data.response.values, intercept).columns)
    rows = design.rows._replace(read=matrix.__getitem__)
    candidates = data.candidates._replace(terms=data.candidates.terms._replace(spelled=None))
    return Source(
        data._replace(
            table=data.table.replacing({}), design=design._replace(rows=rows), candidates=candidates
        ),
        matrix,
        estimable,
    )


def _whole_groups(
    groupings: list[Grouping], rng: np.random.Generator
) -> tuple[Ints, list[Grouping]]:
    """Draws levels of the grouping that has fewest. Each draw is a new group, and so are the
    groups nested in it."""
    outer = groupings[-1].codes
    by_level = np.split(np.argsort(outer, kind="stable"), np.bincount(outer).cumsum()[:-1])
    drawn = [by_level[level] for level in rng.integers(len(by_level), size=len(by_level))]
    rows, copies = np.concatenate(drawn), np.repeat(np.arange(len(drawn)), [*map(len, drawn)])
    resampled = []
    for grouping in groupings:
        count = len(grouping.levels)
        is_nested = len(np.unique(outer * count + grouping.codes)) == count
        levels, codes = np.unique(
            grouping.codes[rows] + count * copies * is_nested, return_inverse=True
        )
        resampled.append(grouping._replace(levels=levels.tolist(), codes=codes))
    return rows, check_groupings(resampled)
