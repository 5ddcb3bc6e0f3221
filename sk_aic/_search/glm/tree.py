"""Sets up the compiled search of a likelihood in cells."""

from collections.abc import Callable

import numpy as np

from sk_aic._compiled.jit import make_ready
from sk_aic._compiled.memory import RUN, writable
from sk_aic._control import NEVER, Clock
from sk_aic._families.likelihood import Cells
from sk_aic._fitters.maximum_likelihood import MaximumLikelihood
from sk_aic._fitters.profile import Views
from sk_aic._linalg.tolerances import SCORE_MARGIN, TINY
from sk_aic._search.bounds.build import WIDEST, allocate_builder, allocate_sources
from sk_aic._search.bounds.factor import allocate_factorisation, columns_of
from sk_aic._search.bounds.quadratic import allocate_quadratics
from sk_aic._search.bounds.verdict import allocate_ledger
from sk_aic._search.glm.anchor import allocate_anchors
from sk_aic._search.glm.certificate import allocate_certificate
from sk_aic._search.glm.kernel import explore
from sk_aic._search.glm.lessons import allocate_lessons
from sk_aic._search.glm.newton import allocate_fit
from sk_aic._search.glm.rows import CellTable, allocate_rows
from sk_aic._search.glm.workspace import CellWorkspace
from sk_aic._search.tree import Found, Tree
from sk_aic._search.walk import Walk
from sk_aic._subsets.ranking import Models
from sk_aic._subsets.space import Space
from sk_aic._types import Floats

_LONGEST_CHUNK = 512  # rows, so that a chunk of every column stays in the processor's cache
_SPARE_BYTES = 2**26  # per worker, for its quadratics, and again for its anchors
_CHUNK_ENTRIES = 2**14
_MOST_ANCHORS = 8
_DEAD_MASS = 0.1  # over all rows; setting cells aside costs a bound at most twice this


class CellTree(Tree):
    fitter: MaximumLikelihood

    def __init__(
        self, fitter: MaximumLikelihood, space: Space, near: float, views: Views | None
    ) -> None:
        """`near` is the loss of a good model."""
        super().__init__(fitter, space)
        likelihood, geometry, q = fitter.likelihood, fitter.geometry, fitter.n_predictors
        scale = fitter.scale(near)
        offsets = np.full(q * geometry.n_columns + 1, np.inf)
        offsets[::q] = scale.offsets - SCORE_MARGIN
        self.scale = scale._replace(offsets=offsets)
        self.unit = 2 * fitter.c_hat / likelihood.loss_scale(near)
        forms = [
            likelihood.cells(extras)
            for extras in (np.empty((1, 0)) if views is None else views.log_theta[:, None])
        ]
        cells = [form for form in forms if form is not None]
        self.sign, self.table = cells[0].sign, _table(fitter, cells)
        self.saturated: Floats = np.array([_saturated_loss(form.counts) for form in cells])
        if views is not None:
            self.view_scores = np.array([form.constant for form in cells]) - views.slack
            self.view_bounds = fitter.misfit(views.least_loss) + fitter.penalty.min() - SCORE_MARGIN
        self.null: Floats = self._inward(fitter.null.coef[0])
        self.root_coefs = self.null if fitter.full is None else self._inward(fitter.full.coef[0])
        self.columns = columns_of(geometry.factor[None], geometry.tolerance, geometry.starts)
        self.entangled = geometry.entangled

    def make_ready(self, idle: Callable[[], Walk]) -> None:
        make_ready(explore, lambda: (self.workspace(NEVER), writable(self.rules), idle(), 0.0))

    def workspace(self, clock: Clock) -> CellWorkspace:
        fitter, n_terms, columns = self.fitter, len(self.rules.root), writable(self.columns)
        rows, q = allocate_rows(writable(self.table)), fitter.n_predictors
        width = min(len(self.null), q * fitter.n_rows, WIDEST)
        n_anchors, n_quadratics = (
            int(np.clip(_SPARE_BYTES // size, 2, n_terms + 1))
            for size in (anchor_bytes(fitter), 24 * width**2)
        )
        anchors = allocate_anchors(min(n_anchors, _MOST_ANCHORS), rows, width)
        return CellWorkspace(
            urgency=writable(self.urgency),
            rows=rows,
            fit=allocate_fit(width, len(self.null)),
            anchors=anchors,
            proof=allocate_certificate(anchors, min(n_terms, width)),
            factorisation=allocate_factorisation(columns),
            builder=allocate_builder(q * columns.starts, writable(self.entangled), width),
            sources=allocate_sources(len(anchors.basis), n_terms, width),
            quadratics=allocate_quadratics(n_quadratics, width, with_moves=True),
            ledger=allocate_ledger(len(self.null) + n_terms),
            saturated=writable(self.saturated),
            null=writable(self.null),
            null_loss=np.full(len(self.saturated), np.nan),
            unit=float(self.unit),
            n_rows=fitter.n_rows,
            n_fixed=int(fitter.has_intercept),
            n_anchored=np.zeros(1, dtype=np.int64),
            lessons=allocate_lessons(n_terms),
        )

    def advance(self, workspace: CellWorkspace, walk: Walk, budget: float) -> None:
        explore(workspace, writable(self.rules), walk, budget)

    def models(self, found: Found, clock: Clock) -> Models:
        members = self.space.firsts(found.members)
        rows = np.sort(np.unique(members, axis=0, return_index=True)[1])
        starts = np.roll(found.coefs.reshape(len(members), -1, self.fitter.n_predictors), 1, axis=1)
        return self.fitter.fit(members[rows], clock, self.sign * starts[rows].swapaxes(1, 2))

    def _inward(self, coef: Floats) -> Floats:
        """By column and then linear predictor, with the intercept last."""
        return self.sign * np.roll(coef, -1, axis=1).T.ravel()


def anchor_bytes(fitter: MaximumLikelihood) -> int:
    q = fitter.n_predictors
    return 4 * fitter.n_rows * (q + 1 if q > 1 else 1) * min(q * len(fitter.design.columns), WIDEST)


def _table(fitter: MaximumLikelihood, cells: list[Cells]) -> CellTable:
    longest = int(np.clip(_CHUNK_ENTRIES // len(fitter.design.columns), 5 * RUN, _LONGEST_CHUNK))
    n_chunks = -(-fitter.n_rows // longest)
    length = RUN * (-(-fitter.n_rows // (n_chunks * RUN)) | 1)  # as `padded_zeros` leaves it
    n_chunks = -(-fitter.n_rows // length)

    def in_chunks(rows: Floats) -> Floats:
        """From anything × rows to chunks × that × the rows of a chunk."""
        chunks = np.zeros((n_chunks, len(rows), length))
        for chunk, start in zip(chunks, range(0, fitter.n_rows, length), strict=False):
            part = rows[:, start : start + length]
            chunk[:, : part.shape[1]] = part
        return chunks

    offset = np.zeros(fitter.n_rows) if fitter.offset is None else fitter.offset
    counts = np.array([in_chunks(form.counts) for form in cells])
    offsets = np.array([in_chunks((form.sign * offset + form.shift)[None])[:, 0] for form in cells])
    return CellTable(
        np.roll(in_chunks(fitter.design.columns), -1, axis=1),
        counts,
        counts.sum(axis=2),
        offsets,
        _DEAD_MASS / fitter.n_rows,
    )


def _saturated_loss(counts: Floats) -> float:
    """Where every share equals that of its count."""
    ordered = np.sort(counts, axis=0)
    top, rest = ordered[-1], ordered[:-1]
    others = rest * np.log((top + rest.sum(axis=0)) / np.maximum(rest, TINY))
    return float(2 * (top @ np.log1p(rest.sum(axis=0) / top) + others.sum()))
