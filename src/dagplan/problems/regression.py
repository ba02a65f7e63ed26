"""The two estimators behind a forecast."""

import numpy as np

PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # for each example
FOLDS = 4
HUBER = 2.5  # typical errors beyond which an example counts for less


def huber_ridge(features: np.ndarray, targets: np.ndarray, age: np.ndarray) -> np.ndarray:
    """[inputs, U] coefficients from [N, inputs] and [N, U], with the ridge penalty that cross-validates best.

    `age` [N] is each example's place in time, from 0 up to 1. Folds are stretches of it, as neighbours are alike.
    """
    features = features.astype(np.float64)
    folds = [np.flatnonzero((age * FOLDS).astype(int) == fold) for fold in range(FOLDS)]
    # The intercept is the one input that never varies.
    penalised = np.diag(np.where(np.ptp(features, axis=0) > 0, len(features), 1e-3))
    coefficients = np.zeros((features.shape[1], targets.shape[1]))
    for column, target in enumerate(targets.T):
        root = np.ones(len(target))
        for _ in range(3):
            x = features * root[:, None]
            y = target * root
            coefficients[:, column] = _ridge([(x[fold], y[fold]) for fold in folds], penalised)
            error = np.abs(target - features @ coefficients[:, column])
            bar = HUBER * max(error.mean(), 1e-9)
            root = np.sqrt(bar / np.maximum(error, bar))
    return coefficients


def _ridge(folds: list[tuple[np.ndarray, np.ndarray]], penalised: np.ndarray) -> np.ndarray:
    grams = np.array([x.T @ x for x, _ in folds])
    moments = np.array([x.T @ y for x, y in folds])
    gram = grams.sum(axis=0)
    moment = moments.sum(axis=0)

    def held_out_error(penalty: float) -> float:
        """The sum of squared errors, less a constant."""
        fitted = np.linalg.solve(gram - grams + penalty * penalised, (moment - moments)[..., None])[..., 0]
        return np.einsum("fi,fij,fj->", fitted, grams, fitted) - 2 * (fitted * moments).sum()

    return np.linalg.solve(gram + min(PENALTIES, key=held_out_error) * penalised, moment)


def quantise(points: np.ndarray, count: int) -> np.ndarray:
    """[K, 1 + U] the weights and centres of at most `count` clusters of `points` [N, U], by Lloyd's algorithm.

    Unlike quantiles, they keep the mean and reach into the tails.
    """
    points = points[:: len(points) // 10_000 + 1]
    order = np.argsort(points.sum(axis=1))
    centres = np.unique(points[order[((np.arange(count) + 0.5) / count * len(points)).astype(int)]], axis=0)
    for _ in range(15):
        nearest = ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
        clusters, sizes = np.unique(nearest, return_counts=True)
        centres = np.array([points[nearest == cluster].mean(axis=0) for cluster in clusters])
    return np.column_stack([sizes / len(points), centres])
