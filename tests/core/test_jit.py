"""The kernels as plain Python, which is how a debugger or a coverage tool runs them."""

import os
import subprocess
import sys

from samples import CASES

PROGRAM = """
import sys

import numpy as np

from dagplan.cli import main
from dagplan.core import coefficients, order

assert not hasattr(order.arrange, "py_func")
rule = coefficients.Rule(1.0, coefficients.ZERO, False, False, 0.0)
graph = np.array([[0, 0], [1, 1]]), np.array([0, 2]), np.array([1.0, 3.0]), np.zeros(2)
print(*coefficients.loss_and_gradient(*graph, np.zeros(2), rule))
raise SystemExit(main(["solve", sys.argv[1]]))
"""


def test_numba_disable_jit():
    command = [sys.executable, "-W", "error", "-c", PROGRAM, CASES / "dead-end"]
    run = subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stdout.startswith("-2.0 [ 0.5 -0.5]")
    assert "best cost 7" in run.stderr
