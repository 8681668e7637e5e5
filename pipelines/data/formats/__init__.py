"""Annotation formats: one reader for each, and `reading`, which joins any of them to a root."""
