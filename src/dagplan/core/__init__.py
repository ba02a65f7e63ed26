"""Packed arrays, checks, ordering and the compiled sweeps. Imports no torch."""
