"""Columns in which a few values lie far beyond the rest, as a code for a missing value does.

A likelihood can predict those rows perfectly, and then only the other values count. Centred on the
mean, they would be a near copy of the intercept.
"""

from copy import copy

import numpy as np

from sk_aic._linalg.geometry import Geometry
from sk_aic._types import Floats

_SAMPLE = 128  # rows, at the least, that show where most values lie
_CLOSE = 1e-6  # a gap between neighbouring values, in standard deviations
_ROUNDING = 1e-9  # a smaller gap, relative to those values, is none
_MOST_REACH = 3e10  # of the farthest value, in spreads of the rest. Past it they leave no curvature
_LARGE = 1e9  # beside a smaller value, the rest may be zeros with rounding errors


class FarValueError(ValueError):
    """Its arguments are a column of the design, and the value. The caller knows the names."""

    def naming(self, column_names: list[str]) -> ValueError:
        return ValueError(
            f"Column {column_names[self.args[0]]!r} holds {self.args[1]:g}, which is too far from "
            "its other values for both to be fitted. If that is a code for a missing value, "
            "replace it by NaN; if not, take logarithms."
        )


def centred_on_the_bulk(geometry: Geometry, columns: Floats, total_weight: float) -> Geometry:
    """`columns` are the geometry's, as they were read. It is returned as it is if none is far."""
    sample = np.sort(columns[:, :: max(columns.shape[1] // _SAMPLE, 1)], axis=1)
    gaps, deviations = sample[:, 1:] - sample[:, :-1], geometry.scale[:-1] / np.sqrt(total_weight)
    is_gap = gaps > _ROUNDING * np.abs(sample[:, 1:])
    n_close = (is_gap & (gaps < _CLOSE * deviations[:, None])).sum(axis=1)
    far = np.flatnonzero(2 * n_close >= np.maximum(is_gap.sum(axis=1), 1))
    if len(far):
        geometry = copy(geometry)
        geometry.centre = geometry.centre.copy()
    for j in far:
        values = np.unique(sample[j])
        geometry.centre[j] = centre = values[(len(values) - 1) // 2]
        spread = np.quantile(np.abs(values[values != centre] - centre), 0.5, method="lower")
        farthest = columns[j, np.abs(columns[j] - centre).argmax()]
        if abs(farthest - centre) > max(_MOST_REACH * spread, _LARGE):
            raise FarValueError(int(geometry.columns[j]), float(farthest))
    return geometry
