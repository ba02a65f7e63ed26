"""A problem's policy that is only a network, as an ONNX file."""

import copy
import importlib.util
import json
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dagplan.core.errors import InputError
from dagplan.core.files import atomic_path
from dagplan.problems.episodes import window_of
from dagplan.problems.fitted import Fitted
from dagplan.problems.network import ActionNetwork
from dagplan.problems.seasons import season_lags

OPSET = 18


class Exported(nn.Module):
    """The network with only the inputs that it reads."""

    def __init__(self, network: ActionNetwork, names: list[str]) -> None:
        super().__init__()
        self.network = network
        self.names = names

    def forward(self, inputs: tuple[Tensor, ...]) -> Tensor:
        given = dict(zip(self.names, inputs, strict=True))
        step = given["step"]
        nothing = step.new_zeros(step.shape[0], 0)
        return self.network(
            given.get("state", nothing), step, given.get("recent", nothing), given.get("ahead", nothing)
        )


def write_onnx(network: ActionNetwork, fitted: Fitted, path: str | os.PathLike[str]) -> dict[str, Any]:
    """Returns `describe(fitted)`, which the file also holds, as JSON under the metadata key "dagplan"."""
    if fitted.figures.plans:
        raise InputError(
            "This policy plans: each decision runs the problem's own `step` on forecasts, which ONNX cannot hold. "
            "Train it with --data.lookahead 0 for a policy that is only a network."
        )
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript"))):
        raise InputError("Writing ONNX needs the extra packages: pip install 'dagplan[onnx]'")
    description = describe(fitted)
    names = list(description["inputs"])
    examples = tuple(torch.zeros(2, *each["shape"][1:]) for each in description["inputs"].values())
    program = torch.onnx.export(
        Exported(copy.deepcopy(network).cpu(), names).eval(),
        (examples,),
        input_names=names,
        output_names=list(description["outputs"]),
        dynamic_shapes=(tuple({0: torch.export.Dim.DYNAMIC} for _ in names),),
        custom_translation_table={torch.ops.prims.signbit.default: _signbit},
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.value_info):
        del part.metadata_props[:]  # The exporter notes stack traces there, with this machine's paths.
    model.metadata_props.add(key="dagplan", value=json.dumps(description))
    with atomic_path(Path(path).expanduser()) as partial:
        partial.write_bytes(model.SerializeToString())
    return description


def _signbit(values: Any) -> Any:
    """The exporter lacks it, and `copysign` needs it."""
    from onnxscript import opset18

    zero: Any = opset18.Constant(value_float=0.0)
    return opset18.Less(values, zero)


def describe(fitted: Fitted) -> dict[str, Any]:
    """The inputs and the output, for N decisions at once. All are float32, and inputs are in the data's own units."""
    outline = fitted.outline
    seasonal = [
        f"mean of {outline.columns[season[0]]}, these rows back: {season_lags(season, outline.steps).tolist()}"
        for season in fitted.seasons
    ]
    recent = [*outline.past, *outline.current, *outline.known, *seasonal]
    ahead = [*outline.known, *seasonal]
    inputs: dict[str, dict[str, Any]] = {
        "state": {"shape": ["N", len(outline.fields)], "names": list(outline.fields), "meaning": "The visible fields."},
        "step": {"shape": ["N"], "meaning": "Decisions made so far in the episode; 0 in a continuing problem."},
        "recent": {
            "shape": ["N", window_of(outline), len(recent)],
            "names": recent,
            "meaning": "Rows, oldest first, ending with the one being decided. NaN where missing or not yet seen.",
        },
        "ahead": {
            "shape": ["N", outline.steps, len(ahead)],
            "names": ahead,
            "meaning": "Rows from the one being decided on. NaN past the episode's end.",
        },
    }
    scores = {
        "shape": ["N", len(outline.actions)],
        "names": outline.labels.tolist(),
        "meaning": "Take the action with the highest score among those that the state allows.",
    }
    used = {name: each for name, each in inputs.items() if each.get("names") != []}
    return {"type": "float32", "inputs": used, "outputs": {"scores": scores}}
