"""Annotation formats: a module for each format, and `reading`, which reads a root in any one."""
