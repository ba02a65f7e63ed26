"""What a practitioner would build for the servers and the generator: a LightGBM forecast, and DP at each step.

A model for each group of horizons forecasts the departure from the known columns. Its size and loss are chosen,
and its training stopped, on the validation days. In both problems the state is the last choice.
"""

import time

import exchange
import lightgbm
import numpy as np

LAGS = 8
HORIZONS = (1, 2, 4, 8)  # the last in each group
MOST_EXAMPLES = 15_000
QUANTILES = (np.arange(15) + 0.5) / 15
SETTINGS = [{"num_leaves": leaves, "objective": loss} for leaves in (7, 31) for loss in ("l2", "l1")]


def rewards(problem, values):
    """[..., last choice, choice] at a row with these values [...]."""
    values = values[..., None, None]
    if problem == "Generator":
        on = np.arange(2)
        return on * (values - 36) - 30 * (on > on[:, None])
    servers = np.arange(1, 13)
    added = servers - servers[:, None]
    cost = servers + 8 * np.maximum(values - servers, 0) + 1.5 * np.maximum(added, 0)
    return np.where(np.abs(added) <= 3, -cost, -1e9)


def examples(series, steps, sees_own_row):
    """For each day, step and later step of that day: the features, and the target's departure from the known mean."""
    base = series[:, 1:].mean(axis=1)
    departure = series[:, 0] - base
    step, later = np.triu_indices(steps, k=int(sees_own_row))
    day = np.arange(len(series) // steps)[:, None]
    last = (day * steps + step - 1 + sees_own_row).ravel()
    target = (day * steps + later).ravel()

    def at(values, rows):
        return np.where(rows >= 0, values[np.maximum(rows, 0)], np.nan)

    totals = np.cumsum(departure)
    day_end = target - target % steps + steps - 1
    features = [target - last, target % steps, target // steps % 7, *series[target, 1:].T]
    features += [base[target] - at(base, target - 1), base[np.minimum(target + 1, day_end)] - base[target]]
    features += [at(departure, last - lag) for lag in range(1, LAGS)]
    features += [at(departure, last) - at(departure, last - 1)]
    features += [(at(totals, last) - at(totals, last - span)) / span for span in (4, 12, steps)]
    features += [at(departure, target - steps), at(departure, target - 7 * steps), at(series[:, 0], last)]
    features += [at(base, last), series[target, 1] - series[target, -1], at(departure, last)]
    return np.column_stack(features), departure[target], target // steps, (step, later)


def replan(problem, truth, forecast, errors, sees_own_row):
    """[days] earned. `forecast` is [days, step, later step], and `errors` the equally likely ones that are added."""
    days, steps = truth.shape
    state = np.full(days, 6 if problem == "Servers" else 0)
    day = np.arange(days)
    earned = np.zeros(days)
    for step in range(steps):
        value = np.zeros((days, 1))
        for later in reversed(range(step, steps)):
            if sees_own_row and later == step:
                q = rewards(problem, truth[:, step]) + value[:, None]
                continue
            q = rewards(problem, forecast[:, step, later, None] + errors) + value[:, None, None]
            value = q.max(axis=3).mean(axis=1) if sees_own_row else q.mean(axis=1).max(axis=2)
            q = q.mean(axis=1)
        choice = q[day, state].argmax(axis=1)
        earned += rewards(problem, truth[:, step])[day, state, choice]
        state = choice
    return earned


def forecast_of(features, target, split, seed):
    """Trees cannot extrapolate, so they correct a line through the last departure."""
    last = np.nan_to_num(features[:, -1])
    line = last * (last[split == 0] @ target[split == 0]) / (last[split == 0] @ last[split == 0])
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(split == 0))[:MOST_EXAMPLES]
    train = lightgbm.Dataset(features[rows], (target - line)[rows])
    val = lightgbm.Dataset(features[split == 1], (target - line)[split == 1], reference=train)
    common = {"learning_rate": 0.08, "feature_fraction": 0.8, "metric": "l1", "num_threads": 1, "verbose": -1}
    models = []
    for settings in SETTINGS:
        stop = lightgbm.early_stopping(20, verbose=False)
        models.append(lightgbm.train(common | settings | {"seed": seed}, train, 300, [val], callbacks=[stop]))
    model = min(models, key=lambda model: model.best_score["valid_0"]["l1"])
    return line + model.predict(features)


def job(problem, series, days, seed):
    start = time.process_time()
    steps = len(series) // sum(days)
    sees_own_row = problem == "Generator"
    features, target, day, (step, later) = examples(series, steps, sees_own_row)
    split = np.searchsorted(np.cumsum(days), day, side="right")
    predicted = np.zeros(len(target))
    group = np.searchsorted(HORIZONS, features[:, 0])
    for number in np.unique(group):
        own = group == number
        predicted[own] = forecast_of(features[own], target[own], split[own], seed)

    nearest = (split == 1) & (features[:, 0] == 1)
    errors = np.quantile((target - predicted)[nearest], QUANTILES)
    test = series[-days[2] * steps :].reshape(days[2], steps, -1)
    truth = test[:, :, 0]
    forecast = np.repeat(test[:, None, :, 1:].mean(axis=3), steps, axis=1)
    forecast[:, step, later] += predicted[split == 2].reshape(days[2], -1)

    none = np.zeros(1)
    optimum = replan(problem, truth, np.repeat(truth[:, None], steps, axis=1), none, sees_own_row)
    results = {"optimum": optimum.mean()}
    for name, added in (("point", none), ("spread", errors)):
        earned = replan(problem, truth, forecast, added, sees_own_row)
        results[name] = (optimum - earned).sum() / np.abs(optimum).sum()
    return results | {"seconds": time.process_time() - start}


if __name__ == "__main__":
    exchange.serve(job)
