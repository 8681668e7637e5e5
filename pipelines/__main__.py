"""The entry point of `python -m pipelines`."""

from pipelines.commands import main

main()
