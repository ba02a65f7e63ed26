"""Scoring paths: the general baselines, the report, and the drawings. Imports no torch."""
