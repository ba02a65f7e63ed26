"""What a practitioner would use on a road network: a LightGBM forecast, and SciPy's Dijkstra."""

import time

import lightgbm
import numpy as np
from exchange import serve
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra


def forecast(train, target, val, val_target, rows, objective, seed):
    """Boost until the validation loss stops falling, and predict `rows`."""
    start = time.process_time()
    options = {"objective": objective, "seed": seed, "num_threads": 1, "verbose": -1, "max_bin": 127}
    options |= {"min_data_in_leaf": 200, "bagging_fraction": 0.7, "bagging_freq": 1, "feature_fraction": 0.8}
    model = lightgbm.train(
        options,
        lightgbm.Dataset(train, target),
        300,
        valid_sets=[lightgbm.Dataset(val, val_target)],
        callbacks=[lightgbm.early_stopping(15, verbose=False)],
    )
    return {"forecast": model.predict(rows, num_threads=1), "seconds": time.process_time() - start}


def routes(source, target, costs, origins, destinations, limits):
    """CPU seconds to find and trace each trip's route: on the whole network, and told how far to search."""
    network = csr_array((costs.astype(float), (source, target)))
    seconds = {}
    for name, farthest in (("whole", np.full(len(limits), np.inf)), ("limited", limits)):
        start = time.process_time()
        for origin, junction, limit in zip(origins, destinations, farthest, strict=True):
            _, before = dijkstra(network, indices=origin, return_predecessors=True, limit=limit)
            route = [junction]
            while route[-1] != origin:
                route.append(before[route[-1]])
        seconds[name] = time.process_time() - start
    return seconds


def job(task, **inputs):
    return {"forecast": forecast, "routes": routes}[task](**inputs)


if __name__ == "__main__":
    serve(job)
