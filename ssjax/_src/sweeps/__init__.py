"""Grids of runs: their arms, their jobs and their result files."""
