"""Keep a user's text as text, wherever a report puts it."""

import html
import re

# An underscore within a word is no emphasis.
_MARKDOWN = re.compile(r"[\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|:(?=//)")


def in_markdown(text: object) -> str:
    escaped = _MARKDOWN.sub(r"\\\g<0>", " ".join(str(text).splitlines()))
    return html.escape(escaped, quote=False)
