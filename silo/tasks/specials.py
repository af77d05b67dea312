"""Decides whether the special tokens that an input spells can safely be taken for text."""

from silo.chat.conversation import texts_in
from silo.encode.spellings import Spellings
from silo.errors import InputError, OptionError
from silo.format.counts import Counts
from silo.phrases import counted, excerpt, flag
from silo.sources.base import Record
from silo.tasks.base import Task
from silo.tasks.fields import lookup

_RENDERED_SHARE = 0.25


def is_in_doubt(counts: Counts) -> bool:
    """Tells whether most records spell a special token, or many start with one. One record among others never does."""
    looks_rendered = counts.starts_with_special >= max(min(2, counts.records), _RENDERED_SHARE * counts.records, 1)
    return looks_rendered or counts.special_in_messages >= max(2, counts.records // 2 + 1)


def is_left_open(task: Task, earlier: Counts) -> bool:
    """Tells whether the user has not yet said if spelled special tokens are tokens or text.

    The run that `like=` names has said so, if its own input was in doubt.
    """
    return not (task.specials_as_text or task.reads_specials or is_in_doubt(earlier))


def check_prefixes(task: Task, spellings: Spellings) -> None:
    for name in (name for name in task.declared if name.endswith("prefix")):
        if found := spellings.in_text(getattr(task, name) or ""):
            raise OptionError(
                f"{flag(name).rstrip('=')} spells the special token {excerpt(found[0].token)}. {_remedy(task)}"
            )


def check_first_records(task: Task, spellings: Spellings, records: list[Record], source: str) -> None:
    """Refuses before the work begins what `check_all_records` would refuse after it."""
    counts, example = Counts(records=len(records)), ""
    names = [name for name in task.expectation().names if name not in task.keep]
    for record in records:
        found = [each for name in names for text in texts_in(lookup(record, name)) for each in spellings.in_text(text)]
        counts.special_in_messages += bool(found)
        counts.starts_with_special += any(each.opens for each in found)
        example = example or next((each.token for each in found), "")
    if is_in_doubt(counts):
        raise InputError(f"{source}: {_finding(counts, 'the first ')}, such as {excerpt(example)}. {_remedy(task)}")


def check_all_records(task: Task, counts: Counts) -> None:
    if is_in_doubt(counts):
        raise InputError(f"{_finding(counts, 'all ')}. {_remedy(task, flag('overwrite', True))}")


def _finding(counts: Counts, which: str) -> str:
    verb = "starts with" if counts.starts_with_special == counts.special_in_messages else "spells"
    among = f"{counts.special_in_messages:,} of {which}{counted(counts.records, 'record')}"
    return f"in {among}, a text {verb} a special token"


def _remedy(task: Task, also: str = "") -> str:
    as_tokens = " and ".join(filter(None, [flag("specials_as_tokens", True), also]))
    if "plain" in task.declared:
        as_tokens += f", with {flag('plain', True)} if a prompt has its template already"
    return f"If the tokens are meant, pass {as_tokens}. If they are only text, pass {flag('specials_as_text', True)}."
