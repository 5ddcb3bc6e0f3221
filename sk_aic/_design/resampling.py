"""Resamples of a dataset. They keep its coding, and so the names of its columns."""

from typing import NamedTuple

import numpy as np

from sk_aic._design.dataset import Dataset, Grouping, check_groupings, read_response
from sk_aic._linalg.reduction import Rows
from sk_aic._options import Options
from sk_aic._types import Floats, Ints


class Original(NamedTuple):
    data: Dataset
    matrix: Floats  # its design

    @property
    def weights_repeat_rows(self) -> bool:
        return self.data.weights.kind == "frequency" or not self.data.weights.are_given

    def draw(self, seed: int) -> Ints:
        """How often each row is drawn. A frequency weight counts as that many rows."""
        rng, weights, n_rows = np.random.default_rng(seed), self.data.weights, len(self.matrix)
        if weights.are_given and self.weights_repeat_rows:
            total = weights.values.sum()
            return rng.multinomial(int(total), weights.values / total)
        return np.bincount(rng.integers(n_rows, size=n_rows), minlength=n_rows)

    def resample(self, options: Options, seed: int) -> Dataset:
        """Where weights can say so, a row that is drawn twice is fitted once."""
        data, groupings = self.data, list[Grouping]()
        if data.groupings:
            rows, groupings = _whole_groups(data.groupings, np.random.default_rng(seed))
            outcomes = data.outcomes.take(rows)
        elif self.weights_repeat_rows and (data.weights.are_given or not options.refits):
            counts = self.draw(seed)
            rows = np.flatnonzero(counts)
            outcomes = data.outcomes.take(rows)
            outcomes = outcomes._replace(
                weights=counts[rows].astype(float), weight_type="frequency"
            )
        else:
            rows = np.repeat(np.arange(len(self.matrix)), self.draw(seed))
            outcomes = data.outcomes.take(rows)
        target = outcomes.target()
        design = Rows(len(rows), self.matrix[rows].__getitem__, data.design.rows.epsilon)
        return data._replace(
            design=data.design._replace(rows=design),
            response=read_response(options, target)[1],
            weights=target.weights,
            offset=None if data.offset is None else data.offset[rows],
            groupings=groupings,
        )


def source_of(data: Dataset) -> Original:
    """It holds nothing that a worker could not be sent."""
    matrix = np.asarray(data.design.rows.read(slice(None)), dtype=float)
    design = data.design._replace(rows=data.design.rows._replace(read=matrix.__getitem__))
    candidates = data.candidates._replace(terms=data.candidates.terms._replace(spelled=None))
    table = data.table.replacing({})
    return Original(data._replace(table=table, design=design, candidates=candidates), matrix)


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
        keys = grouping.codes[rows] + count * copies * is_nested
        levels, codes = np.unique(keys, return_inverse=True)
        resampled.append(grouping._replace(levels=levels.tolist(), codes=codes))
    return rows, check_groupings(resampled)
