"""The options of the preparing commands. Each can also be set as SILO_ and its name."""

from typing import Any

import click


def option(*names: str, help: str, choices: tuple[str, ...] = (), **settings: Any) -> click.Option:
    """Its default is None, so that the task's own default applies, or under --like the earlier run's."""
    name = next(name for name in names if name.startswith("--")).split("/")[0]
    if choices:
        settings["type"] = click.Choice(choices)
    return click.Option(names, help=help, default=None, envvar="SILO_" + name[2:].upper().replace("-", "_"), **settings)


def count(name: str, help: str) -> click.Option:
    return option(name, type=int, metavar="N", help=help)


def switch(name: str, help: str) -> click.Option:
    return option(name, is_flag=True, help=help)


def lengths(*overflows: str, default: str = "truncate") -> list[click.Option]:
    overlap = [count("--overlap", "Ids that consecutive windows share.")] if "window" in overflows else []
    return [
        count("--max-length", "The most ids in a row, or in each of two separate sides. [default: no limit]"),
        option(
            "--overflow",
            choices=("truncate", "drop", *overflows),
            help=f"What becomes of longer records. [default: {default}]",
        ),
        *overlap,
    ]


WORD_CAP = count("--max-word-pieces", "Keep only a word's first N pieces. [default: no cap]")
LABEL_ORDER = [
    option("--labels", metavar="A,B,C", help="The classes in the order of their ids. [default: sorted]"),
    option(
        "--unknown-labels",
        choices=("error", "ignore"),
        help="'ignore' stores a label that --labels or --like lacks as -100.",
    ),
]
LABELS = [
    option("--label", metavar="FIELD", help="The field that holds the label."),
    option("--label-kind", choices=("class", "multi", "number"), help="[default: decided from the first records]"),
    *LABEL_ORDER,
    switch("--keep-unlabelled", "Store a missing label as -100, and keep its record."),
    switch("--decimal-comma", "Numeric labels are written as 3,5."),
]

TASK_OPTIONS: dict[str, list[click.Option]] = {
    "text": [
        option("--field", metavar="FIELD", help="The field with the text, such as body or meta.body. [default: text]"),
        option(
            "--record", choices=("line", "paragraph", "file"), help="What a record is in plain text. [default: line]"
        ),
        *lengths("window", "sentences"),
        WORD_CAP,
        *LABELS,
    ],
    "pairs": [
        option("--fields", nargs=2, metavar="A B", help="The two fields. [default: SNLI's, MultiNLI's or GLUE's]"),
        switch("--separate", "Encode each side alone."),
        option(
            "--cut", choices=("longest", "first", "second"), help="The side to truncate or window. [default: longest]"
        ),
        *lengths("window", "sentences"),
        WORD_CAP,
        *LABELS,
    ],
    "parallel": [
        option(
            "--max-ratio", type=float, metavar="R", help="Drop a pair if a side has over R times the other's pieces."
        ),
        option("--target-tokenizer", metavar="T", help="A tokenizer of its own for the target."),
        *lengths(),
        WORD_CAP,
    ],
    "words": [
        option(
            "--word-column", metavar="C", help="A column's number from 1, a CoNLL-U column's name, or a JSON field."
        ),
        option(
            "--tag-column", metavar="C", help="Likewise. [default: the last column; in CoNLL-U upos, head and deprel]"
        ),
        *lengths("window", default="drop where words have heads, else truncate"),
        count("--max-word-pieces", "Keep only a word's first N pieces; 0 for no cap. [default: 20]"),
        *LABEL_ORDER,
    ],
    "retrieval": [
        count("--max-query-length", "[default: 64]"),
        count("--max-passage-length", "[default: 256]"),
        option("--title", choices=("pair", "joined", "none"), help="How a passage's title is encoded. [default: pair]"),
        count("--max-positives", "[default: all]"),
        count("--max-hard-negatives", "[default: all]"),
        count("--max-negatives", "[default: all]"),
        option("--only", choices=("queries", "passages"), help="Encode questions or a corpus for indexing."),
        option("--passage-tokenizer", metavar="T", help="A tokenizer of its own for passages."),
        switch("--strip-question-mark", "Remove one trailing '?' from each question."),
        WORD_CAP,
    ],
}

BASICS = [
    click.Option(
        ["-o", "--out"],
        required=True,
        metavar="DIR",
        envvar="SILO_OUT",
        help="The output folder, or an s3:// or gs:// prefix.",
    ),
    option("-t", "--tokenizer", metavar="NAME|FILE|DIR", help="A hub name, a tokenizer.json or its folder."),
    option(
        "--special", multiple=True, metavar="ROLE=TOKEN", help="Name the pad, eos, bos, mask, unk, cls or sep token."
    ),
    option("--like", metavar="PREPARED_DIR", help="Take the tokenizer, options and label ids of an earlier run."),
]
ENCODING = option("--encoding", metavar="E", help="[default: UTF-8, or what a byte order mark says]")


def reading(*formats: str) -> list[click.Option]:
    tables = [
        switch("--no-header", "The first row is a record; columns go by number, from 1."),
        option("--quoting", choices=("auto", "csv", "none"), help="Whether quotes enclose cells. [default: auto]"),
        option("--delimiter", metavar="C", help="[default: detected among tab, comma, semicolon and bar]"),
    ]
    return [
        option("--format", choices=("jsonl", "json", *formats, "parquet", "arrow"), help="[default: detected]"),
        ENCODING,
        *(tables if "csv" in formats else []),
        option("--json-key", metavar="KEY", help="The key of the array of records in a JSON object."),
        option("--keep", multiple=True, metavar="FIELD", help="Store this field too. May be repeated."),
    ]


READING = {
    "text": reading("text", "csv", "tsv", "conllu"),
    "pairs": reading("csv", "tsv"),
    "parallel": [ENCODING],
    "words": reading("conll", "conllu"),
    "retrieval": reading("text", "csv", "tsv"),
}
RUNNING = [
    option("--transform", metavar="MODULE:FUNCTION", help="Changes each record (a dict), or returns None to drop it."),
    option("--transform-version", metavar="V", help="Change it when something that the transform reads has changed."),
    option("--on-bad", choices=("fail", "skip"), help="'skip' lists bad records in rejected.jsonl. [default: fail]"),
    option("--max-bad-share", type=float, metavar="SHARE", help="Fail all the same above this share. [default: 0.01]"),
    option("--max-record-bytes", metavar="SIZE", help="A larger record is bad. [default: 256M]"),
    option("--memory", metavar="SIZE", help="The memory to stay inside, such as 2G. [default: what is available]"),
    count("--workers", "[default: as many as CPUs and memory allow]"),
    option("--executor", choices=("local", "ray"), help="'ray' runs the job on a Ray cluster. [default: local]"),
    option(
        "--stall-timeout", type=float, metavar="S", help="Replace a worker that is silent for so long. [default: 120]"
    ),
    switch("--dry-run", "Print the plan, and do nothing."),
    switch("--overwrite", "Replace a dataset that was prepared differently."),
    switch("--json", "Print the summary as JSON."),
    switch("--quiet", "Print only warnings and errors."),
    option("--env", metavar="NAME", help="The variable that tells COMMAND the output's path. [default: SILO_DATA]"),
]
