"""Exporting a trained model for use elsewhere. Each format has a module with a `write` function."""
