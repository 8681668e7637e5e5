"""Accounts for leftovers: files, columns and shapes that may hold annotations but are not read.

A leftover stops the load, with an error that gives its file, the cause and a remedy. Whatever the
user's own data.yaml, split lists or settings leave out is only counted in the log.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from pipelines.core import DataError, UserError, log, report
from pipelines.core.names import format_list

BY_LEAVE_OUT = "by dataset.leave_out"
SKIP_HINT = (
    "To continue without such examples, set loader.on_bad_file=skip. "
    "`pipelines check` lists them all."
)


@dataclass
class Leftovers:
    """The record of what was left out or skipped while a root was read.

    Readers report to it through `FileIndex.leftovers`.
    """

    # dataset.leave_out: shape types, columns, and patterns of files relative to the root.
    leave_out: Sequence[str] = ()
    # The fraction of examples that may be bad. It is None unless loader.on_bad_file=skip.
    max_bad_share: float | None = None
    # The count and the first location for each message, such as "point(s) are left out by ...".
    counts: dict[str, tuple[int, str]] = field(default_factory=dict)
    # The entries of `leave_out` that have matched something in the data.
    matched_entries: set[str] = field(default_factory=set)
    # The files that `leave_out` has matched.
    hidden_files: list[str] = field(default_factory=list)
    # The first error of each bad example that is skipped, by the example's name.
    skipped: dict[str, DataError] = field(default_factory=dict)
    # For each setting that is set but does not apply, the layout to which it does not apply.
    unused_settings: dict[str, str] = field(default_factory=dict)
    _reported_names: set[str] = field(default_factory=set)

    def count_left_out(self, what: str, reason: str, where: object, count: int = 1) -> None:
        """Count items that are left out, for a log line such as "3 point(s) are left out by X".

        In that example, `what` is "point(s)" and `reason` is "by X".
        """
        if count:
            message = f"{what} are left out {reason}"
            previous_count, first_location = self.counts.get(message, (0, str(where)))
            self.counts[message] = previous_count + count, first_location

    def is_left_out(self, name: str) -> bool:
        """Return whether dataset.leave_out names a shape type, column or flag. Record a match."""
        if name not in self.leave_out:
            return False
        self.matched_entries.add(name)
        return True

    def hides_file(self, path: str) -> bool:
        """Return whether dataset.leave_out matches a path relative to the root. Record a match."""
        patterns = {name for name in self.leave_out if name == path or fnmatchcase(path, name)}
        if not patterns:
            return False
        self.matched_entries |= patterns
        self.hidden_files.append(path)
        self.count_left_out("file(s)", BY_LEAVE_OUT, path)
        return True

    def reject_unread(self, name: str, cause: str, where: object, remedy: str = "") -> None:
        """Report an error for an annotation that is not read, unless dataset.leave_out names it.

        `name` is the entry of dataset.leave_out that would allow it. Each name is reported once.
        """
        if self.is_left_out(name):
            self.count_left_out(f"of `{name}`", BY_LEAVE_OUT, where)
        elif name not in self._reported_names:
            self._reported_names.add(name)
            names = ",".join([*self.leave_out, name])
            hint = f"To continue without it, set 'dataset.leave_out=[{names}]'."
            message = " ".join(sentence for sentence in (cause, remedy, hint) if sentence)
            report(DataError(message, kind="unread annotation", where=where))

    def report_bad_example(self, example: str, error: DataError) -> None:
        """Report an error that affects only one example, or record it if bad files are skipped.

        If this returns, the caller must leave the example out.
        """
        if self.max_bad_share is not None:
            self.skipped.setdefault(example, error)
            return
        try:
            report(error)
        except DataError:
            cause = f"{error.cause}\n{SKIP_HINT}"
            raise DataError(cause, kind=error.kind, where=error.where) from error

    def log_skipped(self, good_count: int) -> tuple[str, ...]:
        """Log the skipped examples and return their locations. Too many raise an error."""
        errors = list(self.skipped.values())
        for error in errors:
            log.warning("Skipping %s", error)
        if errors:
            total_count = good_count + len(errors)
            check_bad_fraction(
                len(errors), total_count, "listed", self.max_bad_share or 0, errors[-1]
            )
        return tuple(error.where for error in errors)

    def note_unused_settings(self, settings: object, keys: Sequence[str], layout: str) -> None:
        """Record which of these settings are set although they do not apply to the layout."""
        for key in keys:
            if getattr(settings, key) is not None:
                self.unused_settings[key] = layout

    def share_settings_with(self, others: Sequence["Leftovers"]) -> None:
        """Count a setting as used here if any of the other roots used it."""
        for other in others:
            self.matched_entries |= other.matched_entries
            for key in self.unused_settings.keys() - other.unused_settings.keys():
                del self.unused_settings[key]

    def require_settings_used(self) -> None:
        """Raise an error for a setting or an entry of dataset.leave_out that had no effect."""
        if self.unused_settings:
            key, layout = next(iter(self.unused_settings.items()))
            raise UserError(f"dataset.{key} does not apply to {layout}. Leave the setting out.")

        unmatched = [name for name in self.leave_out if name not in self.matched_entries]
        if unmatched:
            raise UserError(
                f"dataset.leave_out has {format_list(unmatched)}, but the data has no such shape "
                "type, column or annotation file to leave out. A file's path is relative to the "
                "root."
            )

    def log_counts(self) -> None:
        """Log how many items of each kind were left out, with the location of the first."""
        for message, (count, location) in self.counts.items():
            log.info("%s %s, such as %s.", f"{count:,}", message, location)


def check_bad_fraction(
    bad_count: int, total_count: int, kind: str, max_fraction: float, latest_error: DataError
) -> None:
    """Raise an error if more than `max_fraction` of the examples are bad.

    `kind` describes the examples in the message, such as "train" or "listed".
    """
    max_bad_count = max_fraction * total_count
    if max_fraction > 0:
        # In a tiny split, a single bad example would exceed any fraction.
        max_bad_count = max(max_bad_count, 1)

    if bad_count > max_bad_count:
        raise UserError(
            f"{bad_count} of the {total_count} {kind} examples are bad, which is over "
            f"loader.max_bad_share={max_fraction}. The latest is {latest_error}"
        ) from latest_error
