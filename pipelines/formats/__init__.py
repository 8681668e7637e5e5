"""Bytes on disk to records, and back. One file a format; none knows a dataset."""
