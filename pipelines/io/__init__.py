"""File formats, archives, object stores and safe writing. Nothing here knows about datasets."""
