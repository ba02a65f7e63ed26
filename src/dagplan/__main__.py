"""`python -m dagplan`, which is also what `torchrun -m dagplan` runs."""

import sys

from dagplan.cli import program

if __name__ == "__main__":
    sys.exit(program())
