"""What the displays share. The only matplotlib import, and a late one."""

from collections.abc import Iterable
from typing import Any

_ROW_INCHES, _CHARACTER_INCHES = 0.24, 0.075
SELECTED, OTHER = "#1f5fa8", "#a9bdd4"
AS_TYPED = {"parse_math": False, "usetex": False}


class Display:
    """After `plot`, `ax_` and `figure_` hold the axes and the figure."""

    def _axes(self, ax: Any, names: Iterable[Any] = (), width: float = 4.5) -> Any:
        """Axes with one row for each name, the first at the top; a new figure is sized to fit."""
        labels = [*map(str, names)]
        if ax is None:
            try:
                import matplotlib.pyplot as plt
            except ImportError as error:
                raise ImportError(
                    "Plots need matplotlib: install sk-aic with its [plot] extra."
                ) from error
            width += 1 + _CHARACTER_INCHES * max(map(len, labels), default=0)
            height = max(1.4 + _ROW_INCHES * len(labels), 2.4) if labels else 3.6
            _, ax = plt.subplots(figsize=(width, height), layout="constrained")
        if labels:
            for each in ax.get_shared_y_axes().get_siblings(ax):  # they share the labels alone
                each.set_yticks(range(len(labels)), labels, **AS_TYPED, fontsize=9)
            ax.set_ylim(len(labels) - 0.5, -0.5)
        ax.spines[["top", "right"]].set_visible(False)
        self.ax_, self.figure_ = ax, ax.figure
        return ax
