"""Plots of estimates with their intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sk_aic._design.table import Labels, Table
from sk_aic._design.terms import find
from sk_aic._displays.base import AS_TYPED, OTHER, SELECTED, Display
from sk_aic._families import FAMILIES
from sk_aic._options import check_count
from sk_aic._results.intervals import predict_interval
from sk_aic._results.prediction import read_blocks
from sk_aic._results.state import Predictor
from sk_aic._results.tables import are_slopes, coefficient_labels, coefficient_table
from sk_aic._selector import AICSubsetSelector, state_of
from sk_aic._types import Floats, Objects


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
        return cls(
            names=coefficient_labels(table),
            estimate=table["estimate"],
            lower=table["lower"],
            upper=table["upper"],
            label=label
            + "\nIntervals and p-values ignore the selection" * (p_values and kind == "best"),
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
            ax.set_xscale("log")
            ax.xaxis.set_major_formatter("{x:g}")
        ax.grid(axis="y", color="0.92")
        ax.set_axisbelow(True)
        ax.axvline(float(self.are_ratios), color="0.6", linewidth=0.8)
        ax.plot(self.estimate, rows, "o", color=SELECTED, markersize=4)
        ends, least = np.array([self.lower, self.upper]), 0.0 if self.are_ratios else -np.inf
        is_open = (ends == least) | (ends == np.inf)
        ax.update_datalim(
            [(end, 0) for end in ends[~is_open & np.isfinite(ends)]] or np.empty((0, 2)),
            updatey=False,
        )
        ax.autoscale_view(scaley=False)
        edges = np.array(ax.set_xlim(ax.get_xlim()))
        ax.hlines(rows, *np.where(is_open, edges[:, None], ends), color=SELECTED)
        for edge, own, marker in zip(edges, is_open, "<>", strict=True):
            if own.any():
                ax.plot(np.full(own.sum(), edge), rows[own], marker, color=SELECTED, clip_on=False)
        for row, p_value in enumerate([] if self.p_values is None else self.p_values):
            ax.text(
                1.02,
                row,
                f"p = {p_value:.2g}",
                transform=ax.get_yaxis_transform(),
                va="center",
                fontsize=8,
            )
        ax.set_xlabel(self.label)
        return self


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
            Gives that column's range, and the others' median or commonest level.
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
        predictor, j = fitted["_predictor"], find(feature, table.names, "feature")
        grid, values = _grid(predictor, table, j, n_points)
        interval = predict_interval(
            predictor, read_blocks(predictor, grid, selector.handle_unknown), level, "mean"
        )
        family, is_one = FAMILIES[fitted["family_"]], interval["estimate"].ndim == 1
        what = (
            "Risk score"
            if family.is_censored
            else "Probability"
            if family.is_classifier
            else "Mean response"
        )
        if is_one and family.is_classifier and not predictor["is_proportion"]:
            what += f" of {fitted['classes_'][1]}"
        label, classes = (
            f"{what}, with {100 * level:g}% interval",
            None if is_one else fitted["classes_"],
        )
        del interval["std_error"]
        return cls(
            feature=table.names[j], values=values, label=label, classes=classes, **interval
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
        ax, lines, is_numeric = self._axes(ax), [], self.values.dtype != object
        curves = (
            np.array([self.estimate, self.lower, self.upper]).reshape(3, len(self.values), -1).T
        )
        for number, (estimate, lower, upper) in enumerate(curves.swapaxes(1, 2)):
            colour = SELECTED if self.classes is None else f"C{number}"
            if is_numeric:
                ax.fill_between(
                    self.values,
                    lower,
                    upper,
                    color=OTHER if self.classes is None else colour,
                    alpha=0.35,
                    linewidth=0,
                )
                lines += ax.plot(self.values, estimate, color=colour)
            else:
                places = np.arange(len(estimate)) + 0.5 * ((number + 0.5) / len(curves) - 0.5)
                ax.vlines(places, lower, upper, color=colour)
                lines += ax.plot(places, estimate, "o", color=colour)
        if not is_numeric:
            is_crowded = sum(len(str(value)) for value in self.values) > 50
            for each in ax.get_shared_x_axes().get_siblings(ax):
                each.set_xticks(
                    range(len(self.values)),
                    map(str, self.values),
                    rotation=90 * is_crowded,
                    **AS_TYPED,
                )
            ax.set_xlim(-0.5, len(self.values) - 0.5)
        if self.classes is not None:
            for text, name in zip(
                ax.legend(lines, ["class"] * len(lines)).texts, self.classes, strict=True
            ):
                text.set(text=str(name), **AS_TYPED)  # a legend would leave out "_a"
        ax.set_xlabel(self.feature, **AS_TYPED)
        ax.set_ylabel(self.label, **AS_TYPED)
        return self


def _grid(predictor: Predictor, table: Table, varied: int, n_points: int) -> tuple[Table, Objects]:
    """Typical rows that differ in one column. A grouping is at a new level, with no effect."""
    groupings, columns = dict(predictor["groupings"]), dict[int, Any]()
    if _is_discrete(predictor, table, varied) or varied in groupings:
        own = table.labels_of(varied)
        values, first = (
            np.array(own.values, dtype=object),
            np.unique(own.codes, return_index=True)[1][-len(own.values) :],
        )
        columns[varied] = table.only(first).column(varied)
    else:
        numbers = table.column(varied)
        values = columns[varied] = np.linspace(np.nanmin(numbers), np.nanmax(numbers), n_points)
    rows = np.zeros(len(values), dtype=np.int64)
    for j in {*predictor["inputs"], *groupings, predictor["offset"]} - {None, varied}:
        assert j is not None
        if j in groupings:
            columns[j] = Labels(rows, [None], True)
        elif _is_discrete(predictor, table, j):
            codes = table.labels_of(j).codes
            columns[j] = table.only(
                rows + (codes == np.bincount(codes[codes >= 0]).argmax()).argmax()
            ).column(j)
        else:
            columns[j] = np.full(len(rows), np.nanmedian(table.column(j)))
    return table.only(rows).replacing(columns), values


def _is_discrete(predictor: Predictor, table: Table, j: int) -> bool:
    """Whether a value between two of its own would mean nothing."""
    column, formula = table.column(j), predictor["coding"]["formula"]
    if isinstance(column, Labels) or j in predictor["coding"]["levels"]:
        return True
    is_factor = formula is not None and any(
        f"_column_{j}_" in expr for expr in formula["categories"]
    )
    return is_factor or len(np.unique(column[~np.isnan(column)])) <= 2
