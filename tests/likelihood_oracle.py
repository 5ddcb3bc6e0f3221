"""The maximum of each likelihood, for many designs at once. It shares no code with the package.

A family is the log-probability of a row, as a function of its linear predictors and of any further
parameters. Derivatives are finite differences, and several starts guard against a second peak.
"""

from itertools import product

import numpy as np
from scipy import optimize, special, stats

STEP = 2e-4
N_RANDOM_STARTS = 0  # besides those that each family names
POWER = 1.4  # of the Tweedie


def deviances(family, bases, y, weights, is_precision, offset):
    """−2 log L, and the parameters beyond one a column. `bases` is models × rows × columns."""
    with np.errstate(all="ignore"):
        return _FAMILIES[family](bases, y, weights, is_precision, offset)


def _binomial(bases, y, weights, is_precision, offset):
    def row(eta):
        return y * special.log_expit(eta + offset) + (1 - y) * special.log_expit(-eta - offset)

    ways = np.log(special.comb(weights, (weights * y).round())).sum() if y.dtype == float else 0.0
    return _minimum(row, bases, weights) - 2 * ways, 0


def _multinomial(bases, y, weights, is_precision, offset):
    def row(*etas):
        logits = np.stack([0 * etas[0], *etas])
        others = np.exp(logits - np.choose(y, logits)) * (
            np.arange(len(logits))[:, None, None] != y
        )
        return -np.log1p(others.sum(axis=0))

    return _minimum(row, bases, weights, n_predictors=y.max()), (y.max() - 1) * bases.shape[2]


def _log_poisson(y, eta):
    return y * eta - np.exp(eta) - special.gammaln(y + 1)


def _log_negative_binomial(y, eta, log_theta):
    """Written so that it keeps its digits on the way to the Poisson."""
    theta = np.exp(np.minimum(log_theta, 30))
    ways = np.pad(np.log1p(np.arange(y.max()) / theta).cumsum(axis=1), [(0, 0), (1, 0)])
    return (
        ways[:, y] + y * eta - (y + theta) * np.log1p(np.exp(eta) / theta) - special.gammaln(y + 1)
    )


def _poisson(bases, y, weights, is_precision, offset):
    return _minimum(lambda eta: _log_poisson(y, eta + offset), bases, weights), 0


def _negative_binomial(bases, y, weights, is_precision, offset):
    def row(eta, log_theta):
        return _log_negative_binomial(y, eta + offset, log_theta)

    finite = _minimum(row, bases, weights, starts=[[-1.0], [3.0]])
    return np.minimum(finite, _poisson(bases, y, weights, False, offset)[0]), 1


def _inflated(y, log_count, odds):
    counted = log_count + special.log_expit(-odds)
    return np.where(y == 0, np.logaddexp(counted, special.log_expit(odds)), counted)


def _zero_inflated_poisson(bases, y, weights, is_precision, offset):
    def row(eta, odds):
        return _inflated(y, _log_poisson(y, eta + offset), odds)

    inside = _minimum(row, bases, weights, starts=[[-3.0], [-1.0], [1.0]])
    return np.minimum(inside, _poisson(bases, y, weights, False, offset)[0]), 1


def _zero_inflated_negative_binomial(bases, y, weights, is_precision, offset):
    def row(eta, log_theta, odds):
        return _inflated(y, _log_negative_binomial(y, eta + offset, log_theta), odds)

    inside = _minimum(row, bases, weights, starts=list(product([-1.0, 2.0], [-3.0, 0.0])))
    edges = (
        edge(bases, y, weights, False, offset)[0]
        for edge in (_negative_binomial, _zero_inflated_poisson)
    )
    return np.min([inside, *edges], axis=0), 2


def _gamma(bases, y, weights, is_precision, offset):
    def row(eta):
        gap = np.log(y) - eta - offset
        return gap - np.expm1(gap)

    multiples, repeats = (weights, 1.0) if is_precision else (1.0, weights)

    def best_shape(deviance):
        def loss(log_shape):
            shapes = np.exp(log_shape) * multiples
            return (
                np.exp(log_shape) * deviance
                - 2
                * (
                    repeats * stats.gamma._logpdf(shapes + 0 * y, shapes)
                    + repeats * np.log(shapes / y)
                ).sum()
            )

        guess = np.log(np.sum(repeats + 0 * y) / deviance)
        return optimize.minimize_scalar(loss, bracket=(guess, guess + 0.3), tol=1e-6).fun

    return np.array([*map(best_shape, _minimum(row, bases, weights))]), 1


def log_tweedie(y, mean, dispersion, power):
    """A Poisson number of Gamma amounts."""
    rate, shape = mean ** (2 - power) / (dispersion * (2 - power)), (2 - power) / (power - 1)
    scale, likeliest = mean / (rate * shape), y ** (2 - power) / (dispersion * (2 - power))
    reach = int(9 * np.sqrt(np.max(likeliest)) + 12)
    counts = np.maximum(likeliest.round() - reach, 1) + np.arange(2 * reach).reshape(
        -1, *[1] * np.ndim(likeliest)
    )
    amounts = special.xlogy(counts * shape, y / scale) - y / scale - special.gammaln(counts * shape)
    summands = amounts + counts * np.log(rate) - special.gammaln(counts + 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(y > 0, special.logsumexp(summands, axis=0) - np.log(y), 0) - rate


def _tweedie(bases, y, weights, is_precision, offset):
    def row(eta):
        rising, falling = (np.exp((a - POWER) * (eta + offset)) / (a - POWER) for a in (2, 1))
        return y * falling - rising - y ** (2 - POWER) / ((1 - POWER) * (2 - POWER))

    multiples, repeats = (weights, np.ones(len(y))) if is_precision else (1 + 0 * y, weights)
    rows, losses = y > 0, _minimum(row, bases, weights)

    def at_peaks(log_precisions):
        dispersions = np.exp(-log_precisions)[:, None] / multiples[rows]
        return -2 * log_tweedie(y[rows], y[rows], dispersions, POWER) @ repeats[rows]

    guesses = np.log(repeats @ rows / losses)
    low, high = guesses.min() - 1, guesses.max() + 1.5
    known = np.polynomial.Chebyshev.interpolate(at_peaks, 12 + int(8 * (high - low)), (low, high))
    grid = np.linspace(low, high, 4001)
    values = known(grid) + losses[:, None] * np.exp(grid)
    left, best, right = np.take_along_axis(values, values.argmin(axis=1)[:, None] + [-1, 0, 1], 1).T
    return best - (right - left) ** 2 / (8 * (left + right - 2 * best)), 1


def _beta(bases, y, weights, is_precision, offset):
    def row(eta, log_phi):
        a, b = (np.exp(log_phi) * special.expit(way * (eta + offset)) for way in (1, -1))
        return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - special.betaln(a, b)

    return _minimum(row, bases, weights, starts=[[0.0], [3.0]]), 1


def _ordinal(bases, y, weights, is_precision, offset):
    def row(eta, *thresholds):
        edges = np.hstack([thresholds[0] - np.inf, *thresholds, thresholds[0] + np.inf])
        low, high = edges[:, y] - eta - offset, edges[:, y + 1] - eta - offset
        return special.log_expit(high) + special.log_expit(-low) + np.log1p(-np.exp(low - high))

    return _minimum(row, bases, weights, starts=[np.linspace(-1, 1, y.max())]), y.max()


def _cox(bases, y, weights, is_precision, offset):
    """Efron's, on repeated rows. Each event is a draw, in which a tied one counts partly."""
    rows = np.arange(len(y)).repeat(weights.astype(int))
    X, offset, times, events = (
        bases[:, rows],
        offset[rows],
        y["time"][rows],
        np.flatnonzero(y["event"][rows]),
    )
    is_tied = (times == times[events, None]) & y["event"][rows]
    gone = (is_tied & (np.arange(len(rows)) < events[:, None])).sum(axis=1) / is_tied.sum(axis=1)
    log_shares = np.log((times >= times[events, None]) - gone[:, None] * is_tied)

    def evaluate(models, values, with_derivatives):
        eta = (X[models] @ values[:, :, None])[:, :, 0] + offset
        log_chances = special.log_softmax(eta[:, None] + log_shares, axis=2)
        value = (log_chances - log_shares)[:, np.arange(len(events)), events].sum(axis=1)
        if not with_derivatives:
            return value
        chances = np.exp(log_chances)
        means = chances @ X[models]
        second = (X[models] * chances.sum(axis=1)[:, :, None]).swapaxes(1, 2) @ X[models]
        return (
            value,
            (X[models][:, events] - means).sum(axis=1),
            second - means.swapaxes(1, 2) @ means,
        )

    return -2 * _climb(evaluate, np.zeros((len(X), X.shape[2]))), 0


def _minimum(row, bases, weights, n_predictors=1, starts=((),)):
    """Of −2 log L."""
    size, count = n_predictors * bases.shape[2], n_predictors + len(starts[0])
    ways = STEP * np.eye(count)

    def evaluate(models, values, with_derivatives):
        X = bases[models]
        etas = values[:, :size].reshape(len(X), n_predictors, X.shape[2]) @ X.swapaxes(1, 2)
        inputs = [*etas.swapaxes(0, 1), *values[:, size:].T[:, :, None]]

        def at(shift):
            return weights * row(*(value + step for value, step in zip(inputs, shift, strict=True)))

        centre = at(0 * ways[0])
        if not with_derivatives:
            return centre.sum(axis=1)
        ups, downs = [at(way) for way in ways], [at(-way) for way in ways]
        parts = [X] * n_predictors + [np.ones((*X.shape[:2], 1))] * (count - n_predictors)
        gradient = [
            ((up - down)[:, None] @ part)[:, 0] / (2 * STEP)
            for up, down, part in zip(ups, downs, parts, strict=True)
        ]
        blocks = [[None] * count for _ in ways]
        for i, j in zip(*np.triu_indices(count), strict=True):
            bend = 2 * centre - ups[i] - downs[i]
            if i != j:
                bend = (
                    ups[j] + downs[j] - bend - at(ways[i] + ways[j]) - at(-ways[i] - ways[j])
                ) / 2
            blocks[i][j] = (parts[i] * bend[:, :, None]).swapaxes(1, 2) @ parts[j] / STEP**2
            blocks[j][i] = blocks[i][j].swapaxes(1, 2)
        return centre.sum(axis=1), np.hstack(gradient), np.block(blocks)

    firsts = [np.tile(np.append(np.zeros(size), start), (len(bases), 1)) for start in starts]
    rng = np.random.default_rng(0)
    for first in (firsts * N_RANDOM_STARTS)[:N_RANDOM_STARTS]:
        firsts.append(first + rng.choice([0.3, 1, 3]) * rng.normal(size=first.shape))
    return -2 * np.max([_climb(evaluate, first) for first in firsts], axis=0)


def _climb(evaluate, values):
    """Newton's method with a line search, until a step gains nothing."""
    todo = np.arange(len(values))
    best = np.nan_to_num(evaluate(todo, values, False), nan=-np.inf, neginf=-np.inf)
    for _ in range(400 if values.shape[1] else 0):
        before, gradient, hessian = evaluate(todo, values[todo], True)
        sizes, vectors = np.linalg.eigh(np.nan_to_num(hessian))
        sizes = np.abs(sizes) + 1e-15 * np.abs(sizes).max(axis=1, keepdims=True) + 1e-300
        along = (np.nan_to_num(gradient)[:, None] @ vectors)[:, 0] / sizes
        longest = 2 + np.abs(values[todo]).max(axis=1, keepdims=True) / 2
        steps, trying = (
            (vectors @ along.clip(-longest, longest)[:, :, None])[:, :, 0],
            np.arange(len(todo)),
        )
        for length in 0.3 ** np.arange(12):
            models = todo[trying]
            trial = values[models] + length * steps[trying]
            reached = evaluate(models, trial, False)
            helps = reached > best[models]
            values[models[helps]], best[models[helps]] = trial[helps], reached[helps]
            trying = trying[~helps & (reached < best[models] - 1e-11) | np.isnan(reached)]
            if len(trying) == 0:
                break
        todo = todo[best[todo] > before + 1e-9]
        if len(todo) == 0:
            break
    return best


_FAMILIES = {
    "binomial": _binomial,
    "multinomial": _multinomial,
    "poisson": _poisson,
    "negative_binomial": _negative_binomial,
    "gamma": _gamma,
    "zero_inflated_poisson": _zero_inflated_poisson,
    "zero_inflated_negative_binomial": _zero_inflated_negative_binomial,
    "beta": _beta,
    "tweedie": _tweedie,
    "ordinal": _ordinal,
    "cox": _cox,
}
