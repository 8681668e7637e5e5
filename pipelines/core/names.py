"""Users' names, in a form that can be shown and written."""

import re

LINE_BREAK = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")


def printable(name: str) -> str:
    """A file name's bytes that are not UTF-8 become escapes, as in caf\\xe9."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def on_one_line(name: str) -> str:
    """For a file of one name a line: what would break the line becomes its escape, too."""
    return LINE_BREAK.sub(lambda found: found[0].encode("unicode_escape").decode(), printable(name))
