"""CoNLL-U and CoNLL columns: a word a line, and a blank line after each sentence."""

import re
from dataclasses import dataclass

from silo.errors import InputError
from silo.phrases import bad_option, counted, excerpt, flag, listing
from silo.sources.base import BadRecord, Expectation, Format, Parsed, Record, Scanner, not_utf8
from silo.sources.beginning import Beginning
from silo.sources.formats.text import ParagraphScanner, paragraphs, without_later_marks

CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")

_NOT_A_WORD = re.compile(r"[0-9]+[-.][0-9]+")
_SPACES = re.compile(r"[ \t]+")
_OPENS_COMMENT = re.compile(r"#([ \t]|$)")
_WORD_NAMES = {"word", "words", "token", "tokens", "form", "text"}
_TAG_NAME = re.compile(r"(ner_?)?(tag|label)s?|ner|entity|bio|iob")
_OTHER_TAG_NAME = re.compile(r"[ux]?pos(_?tags?)?|chunk(_?tags?)?|ner?[-_].*")


@dataclass(frozen=True, kw_only=True)
class Sentences(Format):
    word_column: int
    tag_column: int | None

    def scanner(self) -> Scanner:
        return ParagraphScanner()

    def records(self, chunk: bytes, last: bool) -> Parsed:
        for first, lines in paragraphs(without_later_marks(chunk)):
            try:
                yield from ((first + at, record) for at, record in self._parse(b"\n".join(lines).decode().split("\n")))
            except UnicodeDecodeError as error:
                yield first, not_utf8(error)
            except BadRecord as bad:
                yield first, bad

    def _parse(self, lines: list[str]) -> list[tuple[int, Record]]:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Conllu(Sentences):
    def _parse(self, lines: list[str]) -> list[tuple[int, Record]]:
        rows: list[list[str]] = []
        record: Record = {}
        for at, line in enumerate(lines):
            if line.startswith("#"):
                key, _, value = line[1:].partition("=")
                if key.strip() in ("sent_id", "text"):
                    record[key.strip()] = value.strip()
                continue
            cells = line.rstrip("\t ").split("\t")
            if len(cells) != len(CONLLU_COLUMNS):
                problem = f"expected 10 columns separated by tabs, got {len(cells)}: {excerpt(line)}"
                raise BadRecord(problem, line_offset=at)
            if cells[0] == str(len(rows) + 1):
                rows.append(cells)
            elif not _NOT_A_WORD.fullmatch(cells[0]):
                problem = f"expected the word id {len(rows) + 1}, got {excerpt(cells[0])}"
                raise BadRecord(f"{problem}. A blank line must end each sentence", line_offset=at)
        if not rows:
            return []
        columns = [list(column) for column in zip(*rows, strict=True)]
        record |= {"words": columns[self.word_column], **dict(zip(CONLLU_COLUMNS[2:], columns[2:], strict=True))}
        if self.tag_column is not None:
            record["tag"] = columns[self.tag_column]
        return [(0, record)]


@dataclass(frozen=True, kw_only=True)
class ConllColumns(Sentences):
    width: int
    """0 if each sentence has its own, as in OntoNotes."""
    tabs: bool
    opens_with_comment: bool = False
    """Sentences open with a line that only looks like the word "#"."""

    def _parse(self, lines: list[str]) -> list[tuple[int, Record]]:
        sentences: list[tuple[int, list[list[str]]]] = [(0, [])]
        for at, line in enumerate(lines):
            if line.startswith("-DOCSTART-"):
                sentences.append((at + 1, []))
                continue
            cells, rows = _cells(line, self.tabs), sentences[-1][1]
            width = self.width or max(len(rows[0] if rows else cells), 1 + max(self.word_column, self.tag_column or 0))
            if line[0] == "#" and (
                _is_metadata(line) or (not rows and self._is_comment(line, at, len(cells) == width))
            ):
                continue
            if len(cells) == width - 1 and line[0] in " \t" and self.word_column == 0:
                cells.insert(0, " ")  # The word itself is white space.
            if len(cells) != width:
                separator = "tabs" if self.tabs else "spaces"
                problem = f"expected {counted(width, 'column')} separated by {separator}, got {len(cells)}"
                raise BadRecord(f"{problem}: {excerpt(line)}", line_offset=at)
            rows.append(cells)
        columns = {"words": self.word_column} | ({} if self.tag_column is None else {"tag": self.tag_column})
        return [
            (at, {name: [cells[column] for cells in rows] for name, column in columns.items()})
            for at, rows in sentences
            if rows
        ]

    def _is_comment(self, line: str, at: int, is_as_wide: bool) -> bool:
        """Tells whether a line before a sentence's first word is a comment.

        A line that is shaped like a word's is not.
        """
        return _OPENS_COMMENT.match(line) is not None and (not is_as_wide or (self.opens_with_comment and not at))


def _cells(line: str, tabs: bool) -> list[str]:
    return [cell.strip(" ") for cell in line.rstrip("\t ").split("\t")] if tabs else _SPACES.split(line.strip(" \t"))


def _is_metadata(line: str) -> bool:
    return re.match(r"# (\w[\w. ]* = |\w+=\S|new(doc|par)\b|id[ \t]\S)|# ?(begin|end) document\b", line) is not None


def open_conll(file: Beginning) -> Format:
    return _sniff(file.name, file.head, file.start, file.is_whole, file.kind, file.wanted)


def _sniff(name: str, head: bytes, start: int, whole: bool, named: str | None, wanted: Expectation) -> Format:
    raw = head[start:].decode(errors="replace").split("\n")
    every = [line.rstrip("\r") for line in raw[: 200 if whole else min(200, len(raw) - 1)]]
    lines = [line for line in every if line.strip() and not (_OPENS_COMMENT.match(line) or _is_metadata(line))]
    lines = [line for line in lines if not line.startswith("-DOCSTART-")]
    first = next((line for line in lines if not line.startswith("#")), "")
    if named == "conllu" or (re.match(r"[01]([-.]\d+)?\t", first) and len(_cells(first, True)) == len(CONLLU_COLUMNS)):
        word = _column("word_column", wanted.word_column, CONLLU_COLUMNS)
        tag = _column("tag_column", wanted.tag_column, CONLLU_COLUMNS)
        return Conllu(start=start, word_column=1 if word is None else word, tag_column=tag)
    tabs = bool(lines) and all("\t" in line.rstrip() for line in lines) and any("\t" in line.strip() for line in lines)
    rows = [_cells(line, tabs) for line in lines]
    width = max(widths := list(map(len, rows)), key=widths.count, default=1)
    header = _header(rows, width) if lines and not next(line for line in every if line.strip()).startswith("#") else ()
    if header:
        start, rows = head.find(b"\n", head.index(lines[0].encode(), start)) + 1 or len(head), rows[1:]
        if any(column.startswith("sent") for column in header) and all(
            map(str.strip, every[every.index(lines[0]) : -1])
        ):
            raise InputError(
                f"{name}: expected a blank line after each sentence, got a column that numbers them. Add such lines."
            )
    names = header or ("",) * width
    word, tag = _column("word_column", wanted.word_column, names), _column("tag_column", wanted.tag_column, names)
    if any(re.match("# ?begin document", line) for line in every):
        if word is None or tag is None:
            raise InputError(
                f"{name}: in OntoNotes' layout neither the words come first nor the tags last. Name their columns, as "
                f"in {flag('word_column', 4)} {flag('tag_column', 11)}."
            )
        return ConllColumns(start=start, word_column=word, tag_column=tag, width=0, tabs=tabs)
    if word is None:
        word = next((at for at, column in enumerate(names) if column in _WORD_NAMES), 0)
        counts = [cells[word] for cells in rows if len(cells) == width]
        if width > 2 and (
            counts[:3] in (list("123"), list("012"))
            or (counts[1:] and counts[0] in "01" and all(map(str.isdecimal, counts)))
        ):
            raise InputError(
                f"{name}: its first column counts 1, 2, 3, so it hardly holds the words. Name theirs with "
                f"{flag('word_column')}, and that of the tags with {flag('tag_column')} unless it is the last."
            )
    if tag is None:
        tags = [at for at, column in enumerate(names) if _TAG_NAME.fullmatch(column)]
        tags = tags[-1:] or [at for at, column in enumerate(names) if _OTHER_TAG_NAME.fullmatch(column)] or [width - 1]
        if len(tags) > 1:
            raise InputError(
                f"{name}: the tags may be {listing(names[at] for at in tags)}. Choose with {flag('tag_column')}."
            )
        tag = None if tags == [word] else tags[0]
    comments = _opens_with_comments(every, tabs, width, {cells[-1] for cells in rows})
    return ConllColumns(
        start=start, word_column=word, tag_column=tag, width=width, tabs=tabs, opens_with_comment=comments
    )


def _header(rows: list[list[str]], width: int) -> tuple[str, ...]:
    """Gives the first row, if it names a column of words and one of tags, and no later row has that name as its tag."""
    names = tuple(cell.lower() for cell in rows[0])
    tags = [at for at, name in enumerate(names) if _TAG_NAME.fullmatch(name) or _OTHER_TAG_NAME.fullmatch(name)]
    is_tag = any(cells[at : at + 1] == [rows[0][at]] for cells in rows[1:] for at in tags)
    return names if len(names) == width and _WORD_NAMES & {*names} and tags and not is_tag else ()


def _opens_with_comments(lines: list[str], tabs: bool, width: int, tags: set[str]) -> bool:
    """Tells whether most sentences open with a "#" line of the words' width, and none of those ends with a
    word's tag.
    """
    first = [line for before, line in zip(["", *lines], lines, strict=False) if line.strip() and not before.strip()]
    marked = [_cells(line, tabs) for line in first if _OPENS_COMMENT.match(line) and not _is_metadata(line)]
    ends = [cells[-1] for cells in marked if len(cells) == width]
    return width > 1 and bool(ends) and len(marked) > max(1, len(first) / 2) and tags.isdisjoint(ends)


def _column(option: str, choice: str | None, names: tuple[str, ...]) -> int | None:
    if choice is None:
        return None
    if choice.lower() in names:
        return names.index(choice.lower())
    if re.fullmatch(r"-?[0-9]{1,6}", choice) and 0 < abs(int(choice)) <= len(names):
        return int(choice) - 1 if int(choice) > 0 else len(names) + int(choice)
    by_name = f" or one of {', '.join(names)}" if names[0] else ""
    raise bad_option(option, f"a column number from 1 to {len(names)}{by_name}", choice)
