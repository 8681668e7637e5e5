"""The rule for whatever could carry an annotation and is not used.

It stops the load, with its file, the cause and a remedy. What the user's own data.yaml, split
lists or settings leave out is counted in the log, and stops nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from pipelines.core import DataError, UserError, log, report
from pipelines.core.names import some

BY_SETTING = "by dataset.leave_out"
SKIP_HINT = (
    "To go on without such examples, set loader.on_bad_file=skip. `pipelines check` lists them all."
)


@dataclass
class Leftovers:
    """Readers report to this through `FileIndex.leftovers`."""

    # dataset.leave_out: shape types, columns, and patterns of files relative to the root.
    leave_out: Sequence[str] = ()
    max_bad_share: float | None = None  # None unless loader.on_bad_file=skip
    # For each message, such as "3 point(s) are left out by ...": the count and the first place.
    counts: dict[str, tuple[int, str]] = field(default_factory=dict)
    matched: set[str] = field(default_factory=set)  # the entries of `leave_out` that were met
    hidden_files: list[str] = field(default_factory=list)  # which `leave_out` matched
    skipped: dict[str, DataError] = field(default_factory=dict)  # each bad example's first error
    unused_settings: dict[str, str] = field(default_factory=dict)  # with the layout that was read
    _refused: set[str] = field(default_factory=set)

    def count(self, what: str, reason: str, where: object, count: int = 1) -> None:
        """Note for the log that something is left out, as in "point(s)", "by data.yaml"."""
        if count:
            message = f"{what} are left out {reason}"
            earlier, first_place = self.counts.get(message, (0, str(where)))
            self.counts[message] = earlier + count, first_place

    def is_left_out(self, name: str) -> bool:
        """Return whether dataset.leave_out has this name of a shape type, a column or a flag."""
        if name in self.leave_out:
            self.matched.add(name)
        return name in self.leave_out

    def hides_file(self, path: str) -> bool:
        """Return whether dataset.leave_out matches a file, by its path relative to the root."""
        patterns = {name for name in self.leave_out if name == path or fnmatchcase(path, name)}
        if patterns:
            self.matched |= patterns
            self.hidden_files.append(path)
            self.count("file(s)", BY_SETTING, path)
        return bool(patterns)

    def refuse(self, name: str, cause: str, where: object, remedy: str = "") -> None:
        """Stop at something that is not read, unless dataset.leave_out has its name."""
        if self.is_left_out(name):
            self.count(f"of `{name}`", BY_SETTING, where)
        elif name not in self._refused:
            self._refused.add(name)
            names = ",".join([*self.leave_out, name])
            setting = f"To go on without it, set 'dataset.leave_out=[{names}]'."
            message = " ".join(filter(None, [cause, remedy, setting]))
            report(DataError(message, kind="unread annotation", where=where))

    def report_bad_example(self, example: str, error: DataError) -> None:
        """Report an error that spoils only one example. The caller then leaves that one out."""
        if self.max_bad_share is not None:
            self.skipped.setdefault(example, error)
            return
        try:
            report(error)
        except DataError:
            hinted = DataError(f"{error.cause}\n{SKIP_HINT}", kind=error.kind, where=error.where)
            raise hinted from error

    def log_skipped(self, good_count: int) -> tuple[str, ...]:
        """Log the bad examples and return their places, unless there are too many."""
        errors = list(self.skipped.values())
        for error in errors:
            log.warning("Skipping %s", error)
        if errors:
            total = good_count + len(errors)
            require_few_bad(len(errors), total, "listed", self.max_bad_share or 0, errors[-1])
        return tuple(error.where for error in errors)

    def note_unused_settings(self, settings: object, keys: Sequence[str], layout: str) -> None:
        """Note which of these settings are set, although they do not apply to this layout."""
        for key in keys:
            if getattr(settings, key) is not None:
                self.unused_settings[key] = layout

    def require_settings_used(self) -> None:
        for key, layout in self.unused_settings.items():
            raise UserError(f"dataset.{key} does not apply to {layout}. Leave the setting out.")
        if unmatched := [name for name in self.leave_out if name not in self.matched]:
            raise UserError(
                f"dataset.leave_out has {some(unmatched)}, but the data has no such shape type, "
                "column or annotation file to leave out. A file's path is relative to the root."
            )

    def log_counts(self) -> None:
        for message, (count, where) in self.counts.items():
            log.info("%s %s, such as %s.", f"{count:,}", message, where)


def require_few_bad(bad: int, total: int, kind: str, max_share: float, latest: DataError) -> None:
    # In a tiny split, a single bad example would be over any share.
    if bad > max(max_share * total, max_share > 0):
        raise UserError(
            f"{bad} of the {total} {kind} examples are bad, which is over "
            f"loader.max_bad_share={max_share}. The latest is {latest}"
        ) from latest
