"""The other families' side of the traversal."""

import numpy as np

from sk_aic._compiled.machine import padded_zeros
from sk_aic._fitters.maximum_likelihood import GeneralisedLinear
from sk_aic._search.bounds.frame import allocate_frames, frame_at
from sk_aic._search.bounds.verdict import allocate_ledger
from sk_aic._search.glm_walker import GlmWalker
from sk_aic._search.kernels.dual import judge, relax_frame
from sk_aic._search.quadratic import Quadratic, padded_copy, urgency
from sk_aic._search.walk import Walk, traverse
from sk_aic._subsets.ranking import Models
from sk_aic._subsets.rules import Rules
from sk_aic._types import Flags, Floats


class GlmTree:
    releases_gil = False

    def __init__(self, scorer: GeneralisedLinear, rules: Rules, penalty: Floats) -> None:
        self.scorer, self.rules, self.penalty = scorer, rules, penalty
        self.urgency = urgency(rules)
        # Making each term's columns orthonormal lets the diagonal bound fit blocks.
        self.columns, self.blocks = scorer.columns, scorer.geometry.whitening()
        if self.blocks:
            self.columns = scorer.columns.copy()
        for span, transform in self.blocks:
            self.columns[1:][span] = transform.T @ scorer.columns[1:][span]

    def approximation(self, near: Flags) -> Quadratic:
        """The loss's quadratic expansion, dressed as least squares with a known variance."""
        scorer, geometry, q = self.scorer, self.scorer.geometry, self.scorer.n_predictors
        anchor = scorer.anchor(geometry.basis_of(near[geometry.owner]))
        if anchor is None or np.abs(anchor.coef[:, 1:]).max(initial=0) > 20:
            anchor = scorer.null  # a separated fit has no curvature left
        hessian, target = scorer.expansion(anchor)
        order = np.arange(len(target)).reshape(q, -1).T.ravel()
        gram = np.block([[hessian[order][:, order], target[order, None]], [target[order], 0.0]])
        gram *= scorer.likelihood.loss_scale(anchor.loss) / scorer.c_hat
        head, gram = gram[:q], gram[q:, q:]
        if scorer.setting.intercept:
            gram = gram - head[:, q:].T @ np.linalg.solve(head[:, :q], head[:, q:])
        # With a total this much larger than what is explained, n log(rss) is linear in it.
        gram[-1, -1] = n = 1e3 * (scorer.null.loss * scorer.likelihood.loss_scale(anchor.loss) + 1)
        norms = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
        penalty = np.repeat(self.penalty, q)[q - 1 :]
        ridge = 1e-8 * (not geometry.is_independent and q * geometry.widths.max() > q)
        return Quadratic(
            padded_copy(gram / norms / norms[:, None]), q * geometry.starts, penalty, n, ridge
        )

    def compile(self) -> None:
        if not judge.signatures:
            ledger, starts = allocate_ledger(1), np.arange(2)
            frame = frame_at(allocate_frames(1, 1, 1), 0)
            frame.indices[:] = 0
            relax_frame(frame, starts, ledger, padded_zeros(2, 1), np.ones(1), 0, 0)
            judge(ledger, starts[:0], starts, np.zeros(1, dtype=np.int8), 0.0, 1, 0)

    def workspace(self) -> GlmWalker:
        return GlmWalker(self)

    def advance(self, workspace: GlmWalker, walk: Walk, budget: float) -> None:
        with np.errstate(all="ignore"):
            traverse(workspace, self.rules, walk, budget)

    def models(self, members: Flags, losses: Floats) -> Models:
        return self.scorer.fit(members)
