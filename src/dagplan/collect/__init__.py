"""Collect, the maze of the VPN paper: its generator, its rules, its exact solution and its drawings. No torch."""
