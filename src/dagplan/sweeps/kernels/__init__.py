"""The Triton kernels. Each module is the counterpart of the one of its name in `dagplan.core`.

Only `dagplan.sweeps.gpu` imports them, so nothing else needs Triton.

The two kinds of kernel share their constants and tests, but no loop. numba walks the edges one by one, and gets its
speed from branches. Triton takes masked tiles of nodes by edges, in which lanes cannot branch. Neither compiles the
other's loads, `exp` or `min`, so all that could be written once is a few multiplications and additions.

Triton does not say which thread takes which element of a tile, and several may load the same one. So there is one rule
for every kernel: between two barriers, an address that is written is neither read nor written again, unless every
access is an atomic addition; and blocks share an address only to read it or to add to it. tests/races.py holds the
kernels to that as the interpreter runs them.
"""
