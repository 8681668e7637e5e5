"""Bytes on disk and back: formats, archives, stores and safe writing. None knows a dataset."""
