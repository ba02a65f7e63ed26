"""`python -m dagplan`, which is also what `torchrun -m dagplan` runs."""

import sys

from dagplan.cli import main

if __name__ == "__main__":
    sys.exit(main())
