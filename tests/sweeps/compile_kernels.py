"""Compiles the Triton kernels to machine code for an H100, with no GPU, in every tile and option: `make kernels`."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from dagplan.core.coefficients import BASELINES, RANDOM, Rule
from dagplan.core.recurrences import Topology
from dagplan.prices.drift_gpu import Prospects, Trellis
from dagplan.sweeps.kernels import launch
from dagplan.sweeps.levels import Levels

COMPILED = {}


def compile_only(kernel, grid, *arguments, **options):
    compiled = kernel.warmup(*arguments, grid=grid, **launch.COMPILER_OPTIONS, **options)
    assert compiled.asm["cubin"]
    COMPILED[compiled.hash] = compiled.name


def fan(width, parallel):
    """A start, a level of this width and an end, joined by so many parallel edges."""
    edges = [(0, u + 1) for u in range(width)] + [(u + 1, width + 1) for u in range(width)]
    edge_index = np.repeat(edges, parallel, axis=0).T
    return Levels.of(Topology.of(edge_index, np.array([0, width + 2])))


def compile_for(levels, dtype, rule):
    numbers = torch.zeros(levels.edge_count, dtype=torch.float64)
    held = numbers.new_zeros(levels.node_count)
    launch.optimum(levels, numbers, 1.0)
    launch.soft_optimum(levels, numbers)
    launch.expectation(levels, numbers, numbers, 1.0)
    launch.flow(levels, numbers, held, 1.0)
    given = launch.Given(numbers, held, numbers.to(dtype))
    launch.loss_and_gradient(levels, given, rule)
    launch.expected_regret(levels, given)
    launch.soft_replan(levels, numbers.repeat(3, 1), 2, 100)
    launch.soft_replan(levels, numbers.repeat(3, 1), 2, 100, numbers)
    Prospects(len(held), held.device).update(Trellis(levels, 1, levels.shape.source, numbers, held), held[0])


if __name__ == "__main__":
    h100 = GPUTarget("cuda", 90, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_target=lambda: h100, get_current_device=lambda: 0, get_current_stream=lambda _: 0)
    )
    launch.run = compile_only
    flags = (False, True)
    for width, parallel, baseline, log, visits in product((2, 50), (1, 20), range(len(BASELINES)), flags, flags):
        compile_for(fan(width, parallel), torch.float32, Rule(1.0, baseline, log, visits, 0.1))
    compile_for(fan(2, 1), torch.float64, Rule(1.0, RANDOM, False, False, 0.1))
    print(f"Compiled {len(COMPILED)} forms of {', '.join(sorted(set(COMPILED.values())))} for sm_90.")
