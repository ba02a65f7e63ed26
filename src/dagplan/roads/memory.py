"""The usual costs that each trip may rely on, and how a model keeps them."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from dagplan.core.errors import InputError
from dagplan.roads.network import City, Links
from dagplan.roads.trips import first_held_out
from dagplan.roads.usual import FOLDS, LEVEL, SLOTS, TRAITS, Usual, fit_usual, fold_of, prior_from, stops_before

UNITS = ("seconds", "minutes", "cost")
FURTHEST = 8.0  # the factor between readings and their remembered usual cost that gives away another unit
KEPT = -1  # the `source` of a trip that relies on what a model keeps


@dataclass(frozen=True, eq=False)
class Habits:
    """Trip t relies on `self[source[t]]`. Each `Usual` is fitted when it is first asked for."""

    city: City
    source: np.ndarray  # [T]
    recipes: Mapping[int, tuple[float, int]]  # the arguments `until` and `without` of `fit_usual`
    fitted: dict[int, Usual] = field(default_factory=dict)

    def __getitem__(self, source: int) -> Usual:
        if source not in self.fitted:
            self.fitted[source] = fit_usual(self.city.links, self.city.readings, *self.recipes[source])
        return self.fitted[source]


def for_training(city: City) -> Habits:
    """From the training days. A training trip's leave out its own day, which later trips cannot know either."""
    trips = city.trips
    until = first_held_out(trips, city.readings.zone)
    source = np.where(trips.split == 0, fold_of(city.readings.zone.local(trips.time)), KEPT)
    return Habits(city, source, {fold: (until, fold) for fold in (*range(FOLDS), KEPT)})


def for_new_city(city: City) -> Habits:
    """For a model that has not seen these links: from readings that are older than the trips that rely on them."""
    trips = city.trips
    recipes = {0: (trips.time.min(), -1), KEPT: (first_held_out(trips, city.readings.zone), -1)}
    return Habits(city, np.where(trips.split == 0, 0, KEPT), recipes)


def remember(habits: Habits) -> dict[str, np.ndarray]:
    """The arrays that a checkpoint keeps."""
    city = habits.city
    return {
        "links": link_keys(city.links),
        "usual": habits[KEPT].cost,
        "traits": habits[KEPT].traits,
        "until": np.array([min(habits.recipes[KEPT][0], city.readings.feed.time.max(initial=-np.inf))]),
        "unit": np.array([UNITS.index(city.readings.unit)]),
    }


def unit_of(memory: Mapping[str, np.ndarray]) -> str:
    """That of the readings that the model was trained on."""
    return UNITS[int(memory["unit"][0])] if "unit" in memory else "seconds"


def link_keys(links: Links) -> np.ndarray:
    """[L] int64 hashes of the links' names and ends. With no `link` column, parallel links go by their order."""
    sources = links.junction_names.take(links.roads.source).to_pylist()
    targets = links.junction_names.take(links.roads.target).to_pylist()
    names = links.names.to_pylist() if links.named else [None] * len(links)
    seen: dict[str, int] = {}
    digests = []
    for key in map(ascii, zip(sources, targets, names, strict=True)):
        count = seen.get(key, 0) + 1
        seen[key] = count
        digests.append(hashlib.blake2b(f"({key}, {count})".encode(), digest_size=8).digest())
    return np.frombuffer(b"".join(digests), dtype="<i8").astype(np.int64)


def recall(city: City, memory: Mapping[str, np.ndarray]) -> tuple[Habits, list[str]]:
    """What a trained model may rely on, and lines that say so."""
    position = _positions(city.links, memory)
    known = position >= 0
    if known.mean() < 0.5:
        note = "The model has not seen these links, so their usual times come from the readings before the trips."
        return for_new_city(city), [note]

    usual = Usual(*(np.take(memory[name], position, axis=1).astype(np.float32) for name in ("usual", "traits")))
    if city.readings.timed != (unit_of(memory) != "cost"):
        raise InputError("Of these readings and those that the model was trained on, only one has a cost column.")
    _check_units(city, usual, known)
    notes = ["Usual times are those that the model keeps."]
    earlier = np.sum(city.trips.time < memory["until"][0])
    if earlier:
        notes.append(f"{earlier:,} trips depart before its training days end, and are no fair test of it.")
    if not known.all():
        notes.append(f"{np.sum(~known):,} links are new to the model, and go by their readings before the first trip.")
        fresh = fit_usual(city.links, city.readings, city.trips.time.min(), priors=prior_from(city.links, usual, known))
        usual.cost[:, ~known] = fresh.cost[:, ~known]
        usual.traits[:, ~known] = fresh.traits[:, ~known]
    return Habits(city, np.full(len(city.trips), KEPT), {}, {KEPT: usual}), notes


def _positions(links: Links, memory: Mapping[str, np.ndarray]) -> np.ndarray:
    """[L] where the model keeps each link, or -1."""
    if "links" not in memory:
        return np.full(len(links), -1)
    kept = memory["links"]
    shapes = [np.shape(memory.get(name, ())) for name in ("usual", "traits", "until")]
    wanted = [(SLOTS, kept.size), (len(TRAITS), kept.size), (1,)]
    if shapes != wanted or not (kept.size and (memory["usual"] > 0).all()):
        raise InputError("The usual times that the checkpoint keeps are damaged.")
    keys = link_keys(links)
    order = kept.argsort()
    position = order[np.minimum(kept[order].searchsorted(keys), len(kept) - 1)]
    return np.where(kept[position] == keys, position, -1)


def _check_units(city: City, usual: Usual, known: np.ndarray) -> None:
    """Compare the links' last readings before the first trip with what is usual. No jam slows most of a city so."""
    feed = city.readings.feed
    last = stops_before(feed, city.trips.time.min()) - 1
    read = known & (last >= feed.ptr[:-1])
    if read.sum() < 10:
        return
    factor = np.median(feed.cost[last[read]] / usual.traits[LEVEL, read])
    if factor and not 1 / FURTHEST < factor < FURTHEST:
        raise InputError(
            f"The readings are mostly {factor:.3g} times what the model knows as usual for these links. "
            f"Is the column {city.readings.unit} in another unit than in training?"
        )
