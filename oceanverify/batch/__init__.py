"""Batch runs: one config, a restartable store of moments, and a choice of where to compute."""
