"""Observation encoders, by name. Checkpoints hold the name alone, so loading one never imports anything it names."""

import importlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from torch import Tensor, nn
from torch.nn.functional import huber_loss

from dagplan.core.errors import InputError, check_choice, check_range
from dagplan.encoders.factored import Factored
from dagplan.encoders.observation import Layout, Observation

SHIPPED = ("gnn", "series", "table")

_ENCODERS: dict[str, Callable[..., nn.Module]] = {}
T = TypeVar("T", bound=Callable[..., nn.Module])


class Encoding(NamedTuple):
    """What an encoder makes of an `Observation`. Row e must depend only on what the source of edge e may see.

    An encoder may return `state` alone. Values are in units of `Observation.reward_scale`.
    """

    state: Any  # [E, width]: a Tensor, or `Factored`
    value: Tensor | None = None  # [E] a first guess at each choice's worth, to which the head adds a correction
    estimates: Tensor | None = None  # [E, *] guesses at the edge's reward, which are trained by regression
    loss: Tensor | None = None  # a loss of the encoder's own, summed over the batch; it is added to the regression's

    def own_loss(self, rewards: Tensor) -> Tensor | float:
        """The regression of `estimates` on `rewards` [E], plus `loss`."""
        loss = 0.0 if self.loss is None else self.loss
        if self.estimates is None:
            return loss
        return loss + huber_loss(self.estimates, rewards[:, None].expand_as(self.estimates), reduction="sum")


def register_encoder(name: str) -> Callable[[T], T]:
    """A class decorator that makes a module available as `OASS(encoder=name)` and `VPN(encoder=name)`.

    It is built as `cls(layout, width, **encoder_options)` and called on an `Observation`. If it has a method
    `prime(examples)`, that is called once before training, with training batches and their rewards.
    """

    def register(encoder: T) -> T:
        _ENCODERS[name] = encoder
        return encoder

    return register


def check_encoder(name: str, width: int) -> None:
    if not isinstance(name, str):
        raise InputError("encoder must be a name. Give your own encoder one with dagplan.register_encoder.")
    check_range(1, 4096, width=width)


def encode(encoder: nn.Module, seen: Observation, width: int, factored: bool = False) -> Encoding:
    """The encoder's result, checked. Its state is a Tensor unless the caller takes a `factored` one too."""
    encoding = encoder(seen)
    encoding = encoding if isinstance(encoding, Encoding) else Encoding(encoding)
    if encoding.state.shape != (wanted := (seen.edge_index.shape[1], width)):
        raise InputError(f"The encoder returned shape {list(encoding.state.shape)}, not [edges, width] = {wanted}.")
    if isinstance(encoding.state, Factored) and not factored:
        return encoding._replace(state=encoding.state.dense())
    return encoding


def build_encoder(name: str, layout: Layout, width: int, options: Mapping[str, Any]) -> nn.Module:
    if name == "auto":
        name = "series" if layout.schema.step else "gnn"
    check_choice("encoder", name, sorted({*SHIPPED, *_ENCODERS}))
    if name not in _ENCODERS:
        importlib.import_module(f"dagplan.encoders.{name}")
    accepted = list(inspect.signature(_ENCODERS[name]).parameters.values())[2:]
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in accepted):
        for option in options:
            check_choice(f"option of the {name} encoder", option, [parameter.name for parameter in accepted])
    return _ENCODERS[name](layout, width, **options)
