"""Plots of the ranked models, and of how much each term matters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from sk_aic._bootstrap import bootstrap_selection
from sk_aic._displays.base import OTHER, SELECTED, Display
from sk_aic._families import FAMILIES
from sk_aic._options import check_count
from sk_aic._results.tables import format_weights, members_of, require_weights
from sk_aic._selector import AICSubsetSelector, state_of
from sk_aic._types import Flags, Floats


class TopModelsDisplay(Display):
    """Which terms the best models hold: a column for each model, shaded by its weight."""

    def __init__(
        self,
        *,
        term_names: Any,
        members: Flags,
        delta: Floats,
        weights: Floats,
        families: Any,
    ) -> None:
        self.term_names, self.members, self.families = term_names, members, families
        self.delta, self.weights = delta, weights

    @classmethod
    def from_estimator(
        cls, selector: AICSubsetSelector, *, n_models: int = 10, ax: Any = None
    ) -> "TopModelsDisplay":
        """Plot a fitted selector's best models, less the terms that none of them holds.

        Parameters
        ----------
        selector : AICSubsetSelector
        n_models : int, default=10
            The most models to show.
        ax : matplotlib axes, default=None
            None makes a new figure.

        Returns
        -------
        display : TopModelsDisplay
        """
        fitted = state_of(selector)
        check_count(n_models, "n_models")
        rows = {name: column[:n_models] for name, column in fitted["results_"].items()}
        names, members = fitted["term_names_"], members_of(fitted, n_models)
        used = members.any(axis=0) | ~members.any()
        return cls(
            term_names=names[used],
            members=members[:, used],
            delta=rows["delta"],
            weights=rows["weight"],
            families=rows["family"],
        ).plot(ax)

    def plot(self, ax: Any = None) -> "TopModelsDisplay":
        """Draw it.

        Parameters
        ----------
        ax : matplotlib axes, default=None
            None makes a new figure.

        Returns
        -------
        display : TopModelsDisplay
        """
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
                FAMILIES[name].label.replace("-", "-\n").replace(" ", "\n")
                for name in self.families
            ]
        ax.set_xticks(range(count), map("\n".join, zip(*lines.values(), strict=True)), fontsize=8)
        ax.set_xlabel(f"Models, best first ({', '.join(lines)})")
        ax.tick_params(length=0)
        return self


class ImportanceDisplay(Display):
    """Each term's summed Akaike weight, with the selected terms darker."""

    def __init__(
        self, *, term_names: Any, importance: Floats, errors: Floats, selected: Flags
    ) -> None:
        self.term_names, self.importance = term_names, importance
        self.errors, self.selected = errors, selected

    @classmethod
    def from_estimator(
        cls, selector: AICSubsetSelector, *, max_terms: int = 60, ax: Any = None
    ) -> "ImportanceDisplay":
        """Plot a fitted selector's importance; if sampled, with bars of two standard errors.

        Parameters
        ----------
        selector : AICSubsetSelector
        max_terms : int, default=60
            The most important ones are shown.
        ax : matplotlib axes, default=None
            None makes a new figure.

        Returns
        -------
        display : ImportanceDisplay
        """
        fitted = state_of(selector)
        require_weights(fitted, "ImportanceDisplay")
        check_count(max_terms, "max_terms")
        order = np.argsort(-fitted["importance_"], kind="stable")[:max_terms]
        names = fitted["term_names_"][order]
        return cls(
            term_names=names,
            importance=fitted["importance_"][order],
            errors=fitted["importance_error_"][order],
            selected=np.array([name in fitted["best_terms_"] for name in names]),
        ).plot(ax)

    def plot(self, ax: Any = None) -> "ImportanceDisplay":
        """Draw it.

        Parameters
        ----------
        ax : matplotlib axes, default=None
            None makes a new figure.

        Returns
        -------
        display : ImportanceDisplay
        """
        ax = self._axes(ax, self.term_names)
        colours = np.where(self.selected, SELECTED, OTHER)
        errors = 2 * self.errors if self.errors.any() else None
        ax.barh(range(len(colours)), self.importance, xerr=errors, color=colours, height=0.7)
        ax.set(xlim=(0, 1), xlabel="Summed Akaike weight (dark: selected)")
        return self


class ScoreBySizeDisplay(Display):
    """The lowest score at each number of terms."""

    def __init__(self, *, sizes: Sequence[int], scores: Floats, criterion: str) -> None:
        self.sizes, self.scores, self.criterion = sizes, scores, criterion

    @classmethod
    def from_estimator(cls, selector: AICSubsetSelector, *, ax: Any = None) -> "ScoreBySizeDisplay":
        """Plot a selector that was fitted with `per_size=True`, or that kept every model.

        Parameters
        ----------
        selector : AICSubsetSelector
        ax : matplotlib axes, default=None
            None makes a new figure.

        Returns
        -------
        display : ScoreBySizeDisplay
        """
        fitted = state_of(selector)
        if not fitted["_facts"]["has_every_size"]:
            raise ValueError(
                "ScoreBySizeDisplay needs the best model of each size: pass per_size=True."
            )
        sizes, best = np.unique([*map(len, fitted["results_"]["terms"])], return_index=True)
        scores = fitted["results_"]["criterion"][best]
        return cls(
            sizes=sizes.tolist(), scores=scores, criterion=fitted["_facts"]["criterion"]
        ).plot(ax)

    def plot(self, ax: Any = None) -> "ScoreBySizeDisplay":
        """Draw it.

        Parameters
        ----------
        ax : matplotlib axes, default=None
            None makes a new figure.

        Returns
        -------
        display : ScoreBySizeDisplay
        """
        ax, best = self._axes(ax), int(np.argmin(self.scores))
        ax.plot(self.sizes, self.scores, "o-", color=OTHER, markersize=4)
        label = f"minimum: {self.scores[best]:.2f}"
        ax.plot(self.sizes[best], self.scores[best], "o", color=SELECTED, label=label)
        ax.set(xlabel="Number of terms", ylabel=f"Lowest {self.criterion}")
        ax.locator_params(axis="x", integer=True)
        ax.legend()
        return self


class StabilityDisplay(Display):
    """How often each term is selected in resamples of the data."""

    def __init__(self, *, term_names: Any, inclusion_frequency: Floats) -> None:
        self.term_names, self.inclusion_frequency = term_names, inclusion_frequency

    @classmethod
    def from_result(
        cls, result: Bunch, *, max_terms: int = 60, ax: Any = None
    ) -> "StabilityDisplay":
        """Plot the result of `bootstrap_selection`.

        Parameters
        ----------
        result : Bunch
        max_terms : int, default=60
            The most frequent ones are shown.
        ax : matplotlib axes, default=None
            None makes a new figure.

        Returns
        -------
        display : StabilityDisplay
        """
        check_count(max_terms, "max_terms")
        order = np.argsort(-result.inclusion_frequency, kind="stable")[:max_terms]
        return cls(
            term_names=result.term_names[order],
            inclusion_frequency=result.inclusion_frequency[order],
        ).plot(ax)

    @classmethod
    def from_estimator(
        cls,
        selector: AICSubsetSelector,
        X: Any,
        y: Any,
        *,
        max_terms: int = 60,
        ax: Any = None,
        **options: Any,
    ) -> "StabilityDisplay":
        """Run `bootstrap_selection`, and plot its result.

        Parameters
        ----------
        selector, X, y, **options
            As in `bootstrap_selection`.
        max_terms : int, default=60
            The most frequent ones are shown.
        ax : matplotlib axes, default=None
            None makes a new figure.

        Returns
        -------
        display : StabilityDisplay
        """
        return cls.from_result(
            bootstrap_selection(selector, X, y, **options), max_terms=max_terms, ax=ax
        )

    def plot(self, ax: Any = None) -> "StabilityDisplay":
        """Draw it.

        Parameters
        ----------
        ax : matplotlib axes, default=None
            None makes a new figure.

        Returns
        -------
        display : StabilityDisplay
        """
        ax = self._axes(ax, self.term_names)
        ax.barh(range(len(self.term_names)), self.inclusion_frequency, color=SELECTED, height=0.7)
        ax.axvline(0.5, color=OTHER, linewidth=0.8)
        ax.set(xlim=(0, 1), xlabel="Share of the resamples that select the term")
        return self
