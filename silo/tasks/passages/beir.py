"""A folder in BEIR's layout: a corpus, questions, and judgments for each split."""

from typing import NamedTuple

from silo.errors import InputError
from silo.files.paths import folder_at, names_in
from silo.phrases import flag


class BeirFiles(NamedTuple):
    corpus: str
    queries: str
    qrels: list[str]

    def only_qrels(self) -> str:
        if len(self.qrels) != 1:
            choices = " or ".join(flag("qrels", name) for name in self.qrels)
            raise InputError(f"{self.queries}: has judgments for several splits. Choose one with {choices}.")
        return self.qrels[0]


def beir_files(name: str) -> BeirFiles | None:
    folder = folder_at(name)
    names = names_in(folder)
    corpus, queries = ([own for own in names if own.partition(".")[0] == stem] for stem in ("corpus", "queries"))
    qrels = [own for own in names_in(folder / "qrels") if not own.startswith(".")] if "qrels" in names else []
    if not (corpus and queries and qrels):
        return None
    return BeirFiles(str(folder / corpus[0]), str(folder / queries[0]), [str(folder / "qrels" / own) for own in qrels])
