"""Annotation tools' files of boxes and polygons: one reader a format, and `reading` for any."""
