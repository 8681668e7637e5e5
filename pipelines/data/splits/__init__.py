"""Decides which split each example is in, and which examples must stay in the same split."""
