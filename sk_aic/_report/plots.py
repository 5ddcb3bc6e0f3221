"""Plots as scikit-learn `Display` classes. The only matplotlib import, and a late one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sk_aic._results.tables import (
    check_count,
    coefficient_labels,
    coefficient_table,
    format_weights,
    require_weights,
)
from sk_aic._types import Flags, Floats

_ROW_INCHES, _CHARACTER_INCHES = 0.24, 0.075
_SELECTED, _OTHER = "#1f5fa8", "#a9bdd4"


class _Display:
    """After `plot`, `ax_` and `figure_` hold the axes and the figure."""

    def _axes(self, ax: Any, labels: Sequence[str] = (), width: float = 4.5) -> Any:
        """Axes with one row for each label, the first at the top; a new figure is sized to fit."""
        if ax is None:
            try:
                import matplotlib.pyplot as plt
            except ImportError as error:
                raise ImportError(
                    "Plots need matplotlib: install sk-aic with its [plot] extra."
                ) from error
            width += 1 + _CHARACTER_INCHES * max(map(len, labels), default=0)
            height = max(1.4 + _ROW_INCHES * len(labels), 2.4) if len(labels) else 3.6
            _, ax = plt.subplots(figsize=(width, height), layout="constrained")
        if len(labels):
            ax.set_yticks(range(len(labels)), labels, parse_math=False, usetex=False, fontsize=9)
            ax.set_ylim(len(labels) - 0.5, -0.5)
        ax.spines[["top", "right"]].set_visible(False)
        self.ax_, self.figure_ = ax, ax.figure
        return ax


class TopModelsDisplay(_Display):
    """Which terms the best models hold: a column for each model, shaded by its weight."""

    def __init__(
        self,
        *,
        term_names: Sequence[str],
        members: Flags,
        delta: Floats,
        weights: Floats,
        families: Sequence[str],
    ) -> None:
        self.term_names, self.members, self.families = term_names, members, families
        self.delta, self.weights = delta, weights

    @classmethod
    def from_estimator(
        cls, selector: Any, *, n_models: int = 10, ax: Any = None
    ) -> "TopModelsDisplay":
        """Terms that none of these models hold are left out."""
        check_is_fitted(selector)
        check_count(n_models, "n_models")
        rows = {name: column[:n_models] for name, column in selector.results_.items()}
        names = selector.term_names_
        members = np.array([[name in terms for name in names] for terms in map(set, rows["terms"])])
        used = members.any(axis=0) | ~members.any()
        return cls(
            term_names=names[used],
            members=members[:, used],
            delta=rows["delta"],
            weights=rows["weight"],
            families=rows["family"],
        ).plot(ax)

    def plot(self, ax: Any = None) -> "TopModelsDisplay":
        count = len(self.delta)
        ax = self._axes(ax, self.term_names, max(0.6 * count, 3.0))
        shades = np.where(self.members.T, np.exp(-self.delta / 2), np.nan)
        edges = np.arange(count + 1) - 0.5, np.arange(len(self.term_names) + 1) - 0.5
        ax.pcolormesh(*edges, shades, cmap="Blues", vmin=-0.5, vmax=1.15, edgecolors="white")
        lines = {"weight": format_weights(self.weights)}
        if np.isnan(self.weights).any():
            lines = {}
        lines["delta"] = [f"{delta:.2f}" for delta in self.delta]
        if len(set(self.families)) > 1:
            lines["family"] = [
                name.replace("negative_binomial", "neg. bin.") for name in self.families
            ]
        ax.set_xticks(range(count), map("\n".join, zip(*lines.values(), strict=True)), fontsize=8)
        ax.set_xlabel(f"Models, best first ({', '.join(lines)})")
        ax.tick_params(length=0)
        return self


class ImportanceDisplay(_Display):
    """Each term's summed Akaike weight, with the selected terms darker."""

    def __init__(
        self, *, term_names: Sequence[str], importance: Floats, errors: Floats, selected: Flags
    ) -> None:
        self.term_names, self.importance = term_names, importance
        self.errors, self.selected = errors, selected

    @classmethod
    def from_estimator(
        cls, selector: Any, *, max_terms: int = 60, ax: Any = None
    ) -> "ImportanceDisplay":
        """Sampled weights get bars of two Monte Carlo standard errors."""
        check_is_fitted(selector)
        require_weights(selector, "ImportanceDisplay")
        check_count(max_terms, "max_terms")
        order = np.argsort(-selector.importance_, kind="stable")[:max_terms]
        names = selector.term_names_[order]
        return cls(
            term_names=names,
            importance=selector.importance_[order],
            errors=selector.importance_error_[order],
            selected=np.array([name in selector.best_terms_ for name in names]),
        ).plot(ax)

    def plot(self, ax: Any = None) -> "ImportanceDisplay":
        ax = self._axes(ax, self.term_names)
        colours = np.where(self.selected, _SELECTED, _OTHER)
        errors = 2 * self.errors if self.errors.any() else None
        ax.barh(range(len(colours)), self.importance, xerr=errors, color=colours, height=0.7)
        ax.set(xlim=(0, 1), xlabel="Summed Akaike weight (dark: selected)")
        return self


class ScoreBySizeDisplay(_Display):
    """The lowest score at each number of terms."""

    def __init__(self, *, sizes: Sequence[int], scores: Floats, criterion: str) -> None:
        self.sizes, self.scores, self.criterion = sizes, scores, criterion

    @classmethod
    def from_estimator(cls, selector: Any, *, ax: Any = None) -> "ScoreBySizeDisplay":
        check_is_fitted(selector)
        if not selector._facts["has_every_size"]:
            raise ValueError(
                "ScoreBySizeDisplay needs the best model of each size: pass per_size=True."
            )
        sizes, best = np.unique([*map(len, selector.results_["terms"])], return_index=True)
        scores = selector.results_["criterion"][best]
        return cls(
            sizes=sizes.tolist(), scores=scores, criterion=selector._facts["criterion"]
        ).plot(ax)

    def plot(self, ax: Any = None) -> "ScoreBySizeDisplay":
        ax, best = self._axes(ax), int(np.argmin(self.scores))
        ax.plot(self.sizes, self.scores, "o-", color=_OTHER, markersize=4)
        label = f"minimum: {self.scores[best]:.2f}"
        ax.plot(self.sizes[best], self.scores[best], "o", color=_SELECTED, label=label)
        ax.set(xlabel="Number of terms", ylabel=f"Lowest {self.criterion}")
        ax.locator_params(axis="x", integer=True)
        ax.legend()
        return self


class CoefficientDisplay(_Display):
    """Coefficients with their intervals, in the units of their columns."""

    def __init__(
        self, *, names: Sequence[str], estimate: Floats, lower: Floats, upper: Floats, label: str
    ) -> None:
        self.names, self.label = names, label
        self.estimate, self.lower, self.upper = estimate, lower, upper

    @classmethod
    def from_estimator(
        cls, selector: Any, *, kind: str = "full", level: float = 0.95, ax: Any = None
    ) -> "CoefficientDisplay":
        """`kind` and `level` are those of `coefficients`. The intercept is left out."""
        check_is_fitted(selector)
        table = coefficient_table(selector, kind, level)
        table = {key: column[table["name"] != "(Intercept)"] for key, column in table.items()}
        what = "Coefficient in the selected model" if kind == "best" else f"{kind.title()} average"
        return cls(
            names=coefficient_labels(table),
            estimate=table["estimate"],
            lower=table["lower"],
            upper=table["upper"],
            label=f"{what}, with {100 * level:g}% interval",
        ).plot(ax)

    def plot(self, ax: Any = None) -> "CoefficientDisplay":
        ax, rows = self._axes(ax, self.names), np.arange(len(self.names))
        bounded = np.isfinite(self.lower)
        ax.grid(axis="y", color="0.92")
        ax.set_axisbelow(True)
        ax.axvline(0, color="0.6", linewidth=0.8)
        ax.hlines(rows[bounded], self.lower[bounded], self.upper[bounded], color=_SELECTED)
        ax.plot(self.estimate, rows, "o", color=_SELECTED, markersize=4)
        ax.set_xlabel(self.label)
        return self
