"""Plots of estimates with their intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sk_aic._design.table import Table
from sk_aic._design.terms import find
from sk_aic._design.typical import typical_rows
from sk_aic._displays.base import AS_TYPED, SELECTED, Display
from sk_aic._families import FAMILIES
from sk_aic._options import check_count
from sk_aic._results.intervals import predict_interval
from sk_aic._results.prediction import read_blocks
from sk_aic._results.state import Fitted
from sk_aic._results.tables import (
    AMBIGUOUS,
    are_slopes,
    coefficient_labels,
    coefficient_table,
    format_p_value,
)
from sk_aic._selector import AICSubsetSelector, state_of
from sk_aic._types import Floats, Ints, Objects

# The spans of a log axis up to which all ticks have room for a label, and those at 2 and 5.
_UNDER_A_DECADE, _FEW_DECADES = 4, 1000
_CROWDED = 50  # characters in the names of all levels, past which they are turned upright


class CoefficientDisplay(Display):
    """Coefficients with their intervals.

    Parameters
    ----------
    names : sequence of str
    estimate, lower, upper : ndarray
    label : str
        Of the axis.
    are_ratios : bool, default=False
        Draw a log axis, with its line at 1.
    p_values : ndarray, default=None
        Written at the right.
    """

    def __init__(
        self,
        *,
        names: Sequence[str],
        estimate: Floats,
        lower: Floats,
        upper: Floats,
        label: str,
        are_ratios: bool = False,
        p_values: Floats | None = None,
    ) -> None:
        self.names, self.label, self.are_ratios, self.p_values = names, label, are_ratios, p_values
        self.estimate, self.lower, self.upper = estimate, lower, upper

    @classmethod
    def from_estimator(
        cls,
        selector: AICSubsetSelector,
        *,
        kind: str = "full",
        level: float = 0.95,
        exponentiate: bool = False,
        standardize: bool = False,
        p_values: bool = False,
        ax: Any = None,
    ) -> "CoefficientDisplay":
        """Plot a fitted selector's coefficients, less the intercept.

        Parameters
        ----------
        selector : AICSubsetSelector
        kind, level, exponentiate, standardize
            As in `AICSubsetSelector.coefficients`.
        p_values : bool, default=False
            Write each one's p-value at the right.
        ax : matplotlib axes, default=None
            None makes a new figure.

        Returns
        -------
        display : CoefficientDisplay
        """
        fitted = state_of(selector)
        table = coefficient_table(fitted, kind, level, exponentiate, standardize)
        table = {key: column[are_slopes(fitted, kind)] for key, column in table.items()}
        what = FAMILIES[fitted["family_"]].ratio.capitalize() if exponentiate else "Coefficient"
        whose = "in the selected model" if kind == "best" else f"({kind} average)"
        label = f"{what}{' per SD' * standardize} {whose}, with {100 * level:g}% interval"
        names, ambiguous = coefficient_labels(table), np.flatnonzero(table.get("is_ambiguous", []))
        for row in ambiguous:
            names[row] += f" {AMBIGUOUS}"
        if len(ambiguous):
            label += f"\n{AMBIGUOUS} means different things in different models"
        if kind == "best":
            label += f"\nIntervals{' and p-values' * p_values} ignore the selection"
        return cls(
            names=names,
            estimate=table["estimate"],
            lower=table["lower"],
            upper=table["upper"],
            label=label,
            are_ratios=exponentiate,
            p_values=table["p_value"] if p_values else None,
        ).plot(ax)

    def plot(self, ax: Any = None) -> "CoefficientDisplay":
        """Draw it. An infinite interval runs to the edge, and ends in an arrow.

        Parameters
        ----------
        ax : matplotlib axes, default=None
            None makes a new figure.

        Returns
        -------
        display : CoefficientDisplay
        """
        ax, rows = self._axes(ax, self.names), np.arange(len(self.names))
        if self.are_ratios:
            _use_log_scale(ax)
        ax.grid(axis="y", color="0.92")
        ax.set_axisbelow(True)
        ax.axvline(float(self.are_ratios), color="0.6", linewidth=0.8)
        ax.plot(self.estimate, rows, "o", color=SELECTED, markersize=4)
        self._draw_intervals(ax, rows)
        for row, p_value in enumerate([] if self.p_values is None else self.p_values):
            text = f"p = {format_p_value(p_value, 2)}".replace("= <", "< ")
            ax.text(1.03, row, text, transform=ax.get_yaxis_transform(), va="center", fontsize=8)
        ax.set_xlabel(self.label)
        return self

    def _draw_intervals(self, ax: Any, rows: Ints) -> None:
        ends, least = np.array([self.lower, self.upper]), 0.0 if self.are_ratios else -np.inf
        is_open = (ends == least) | (ends == np.inf)
        closed = ends[~is_open & np.isfinite(ends)]
        ax.update_datalim(np.column_stack([closed, 0 * closed]), updatey=False)
        ax.autoscale_view(scaley=False)
        edges = np.array(ax.get_xlim())
        if is_open.any():
            ax.set_xlim(edges)  # the arrows stay at the edge
        ax.hlines(rows, *np.where(is_open, edges[:, None], ends), color=SELECTED)
        for edge, own, marker in zip(edges, is_open, "<>", strict=True):
            if own.any():
                ax.plot(np.full(own.sum(), edge), rows[own], marker, color=SELECTED, clip_on=False)


class EffectDisplay(Display):
    """The predicted mean with its band along one column, the others held typical.

    Parameters
    ----------
    feature : str
        The column's name.
    values : ndarray
        Its numbers or levels.
    estimate, lower, upper : ndarray
        A row for each value, and a column for each of `classes`, if those are given.
    label : str
        Of the axis of the mean.
    classes : sequence, default=None
    """

    def __init__(
        self,
        *,
        feature: str,
        values: Objects,
        estimate: Floats,
        lower: Floats,
        upper: Floats,
        label: str,
        classes: Any = None,
    ) -> None:
        self.feature, self.values, self.label, self.classes = feature, values, label, classes
        self.estimate, self.lower, self.upper = estimate, lower, upper

    @classmethod
    def from_estimator(
        cls,
        selector: AICSubsetSelector,
        X: Any,
        feature: str | int,
        *,
        level: float = 0.95,
        n_points: int = 100,
        ax: Any = None,
    ) -> "EffectDisplay":
        """Plot a fitted selector's `predict_interval` along one column.

        Parameters
        ----------
        selector : AICSubsetSelector
        X : array or data frame
            Gives that column's range, and the others' median or commonest level. A grouping of
            `random_intercepts` is held at no effect.
        feature : str or int
            The column's name or index.
        level : float, default=0.95
            The coverage of the band.
        n_points : int, default=100
            Along a numeric column.
        ax : matplotlib axes, default=None
            None makes a new figure.

        Returns
        -------
        display : EffectDisplay
        """
        check_count(n_points, "n_points")
        fitted, table = state_of(selector), selector._read(X)
        predictor, varied = fitted["_predictor"], find(feature, table.names, "feature")
        grouped, offset = [j for j, _ in predictor["groupings"]], predictor["offset"]
        held = [*predictor["inputs"], *grouped, *([] if offset is None else [offset])]
        grid, values = typical_rows(table, predictor["coding"], held, grouped, varied, n_points)
        is_typical = np.array([j != varied for j in grouped], dtype=bool)[:, None]
        blocks = (  # a typical group is a new one, with no effect
            block._replace(levels=np.where(is_typical, -1, block.levels))
            for block in read_blocks(predictor, Table(grid), selector.handle_unknown)
        )
        interval = predict_interval(predictor, blocks, level, "mean")
        is_one = interval.pop("std_error").ndim == 1
        return cls(
            feature=table.names[varied],
            values=values,
            label=f"{_what_is_predicted(fitted)}, with {100 * level:g}% interval",
            classes=None if is_one else fitted["classes_"],
            **interval,
        ).plot(ax)

    def plot(self, ax: Any = None) -> "EffectDisplay":
        """Draw it.

        Parameters
        ----------
        ax : matplotlib axes, default=None
            None makes a new figure.

        Returns
        -------
        display : EffectDisplay
        """
        ax, are_levels = self._axes(ax), self.values.dtype == object
        curves = np.reshape([self.estimate, self.lower, self.upper], (3, len(self.values), -1))
        count, lines = curves.shape[2], []
        for number, (estimate, lower, upper) in enumerate(curves.transpose(2, 0, 1)):
            colour = SELECTED if self.classes is None else f"C{number}"
            if are_levels:
                places = np.arange(len(estimate)) + 0.5 * ((number + 0.5) / count - 0.5)
                ax.vlines(places, lower, upper, color=colour)
                lines += ax.plot(places, estimate, "o", color=colour)
            else:
                ax.fill_between(self.values, lower, upper, color=colour, alpha=0.2, linewidth=0)
                lines += ax.plot(self.values, estimate, color=colour)
        if are_levels:
            _name_levels(ax, [*map(str, self.values)])
        elif self.values.dtype.kind == "M":
            ax.tick_params(axis="x", labelrotation=90)
        if self.classes is not None:
            # Named afterwards, as a legend would leave out "_a".
            legend = ax.legend(lines, ["class"] * count)
            for text, name in zip(legend.texts, self.classes, strict=True):
                text.set(text=str(name), **AS_TYPED)
        ax.set_xlabel(self.feature, **AS_TYPED)
        ax.set_ylabel(self.label, **AS_TYPED)
        return self


def _use_log_scale(ax: Any) -> None:
    """Ratios read as 0.5 and 2, where matplotlib would write powers of ten."""

    def between_decades(value: float, _: int) -> str:
        low, high = sorted(ax.get_xlim())
        is_round = f"{value:e}"[0] in "25" and high < _FEW_DECADES * low
        return f"{value:g}" if is_round or high < _UNDER_A_DECADE * low else ""

    ax.set_xscale("log")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(between_decades)


def _name_levels(ax: Any, names: list[str]) -> None:
    rotation = 90 * (sum(map(len, names)) > _CROWDED)
    for each in ax.get_shared_x_axes().get_siblings(ax):
        each.set_xticks(range(len(names)), names, rotation=rotation, **AS_TYPED)
    ax.set_xlim(-0.5, len(names) - 0.5)


def _what_is_predicted(fitted: Fitted) -> str:
    family = FAMILIES[fitted["family_"]]
    if not family.is_classifier:
        return "Risk score" if family.is_censored else "Mean response"
    if family.is_multi_class or fitted["_predictor"]["is_proportion"]:
        return "Probability"
    return f"Probability of {fitted['classes_'][1]}"
