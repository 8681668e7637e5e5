"""Whole jobs: training in a run folder, and using what it left there."""
