"""Checks the variables that a user gives a template, which passes over a mistaken one without a word."""

import difflib
import re
from collections.abc import Iterable
from typing import Any

from silo.phrases import bad_option, excerpt

_ALIKE = 0.88


def refuse_mistaken(variables: dict[str, Any], templates: Iterable[str]) -> None:
    """Refuses a name that is nearly one of the template's, and the text "false", which Jinja takes for true.

    Any other name passes, since one command may serve the templates of several models.
    """
    source = " ".join(templates)
    words = set(re.findall(r"\w+", source))
    for name, value in variables.items():
        if name not in words and (meant := difflib.get_close_matches(name, words, 1, _ALIKE)):
            raise bad_option("template_var", f"a name that the template reads, such as {excerpt(meant[0])}", name)
        if value in ("false", "False") and name in words and not re.search(f"['\"]{value}['\"]", source):
            raise bad_option("template_var", f"true or false for {name}, and not a text", value)
