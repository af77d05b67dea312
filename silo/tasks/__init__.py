"""From records to rows. One file holds all of a task, and one line here makes it a command."""

import pkgutil
from typing import Any

TASKS = {
    "text": "silo.tasks.text:Text",
    "pairs": "silo.tasks.pairs:Pairs",
    "parallel": "silo.tasks.parallel:Parallel",
    "words": "silo.tasks.words:Words",
    "qa": "silo.tasks.qa:QA",
    "retrieval": "silo.tasks.retrieval:Retrieval",
    "choices": "silo.tasks.choices:Choices",
    "chat": "silo.tasks.chat:Chat",
    "preference": "silo.tasks.preference:Preference",
    "unpaired": "silo.tasks.unpaired:Unpaired",
    "prompts": "silo.tasks.prompts:Prompts",
}


def task_class(name: str) -> Any:
    """Imports a task by its name. The base class stands in for a task that this release lacks."""
    known = TASKS | {"clean": "silo.tasks.cleaning:Cleaning"}
    return pkgutil.resolve_name(known.get(name, "silo.tasks.base:Task"))
