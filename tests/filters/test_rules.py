"""The rules of quality in C give what their plain reference gives."""

import json

import pytest

import silo
from support import needs
from support import rules_reference as reference
from support.filtering import article, awkward_pages, native_measures, native_tokens, reference_measures, verdict_of

GOOD = article(0)


@pytest.mark.parametrize(
    "tokens",
    [
        "state|-|of|-|the|-|art",
        "$|20",
        "10|km",
        "#|#|#",
        "1|-|2",
        "U.S.",
        "3.5",
        "and/or",
        "---",
        "https://example.org/a-b?c=d",
        "(|Dr.|)",
        "“|Do|n’t|!|”",
        "John|'s|...",
        "end|.|Next",
        "(|2020|):",
        "can|not|,",
    ],
)
def test_chunks_are_split_as_by_spacy(tokens):
    assert native_tokens(f"a {tokens.replace('|', '')} b c") == ["a", *tokens.split("|"), "b", "c"]


def test_tokens_equal_the_references():
    for text in awkward_pages(1, 1500):
        assert native_tokens(text) == reference.tokens_of(text), text


@pytest.mark.parametrize("wants_end_marks", [False, True])
def test_measures_and_texts_equal_the_references(wants_end_marks):
    fates = set()
    for text in awkward_pages(2, 700):
        found = native_measures(text, wants_end_marks)
        assert found == reference_measures(text, wants_end_marks), text
        fates.add(found[1] if found[1] in ("lorem_ipsum", "curly_bracket", "empty") else "kept")
    assert len(fates) == 4


@pytest.mark.parametrize(
    ("spec", "text", "reason"),
    [
        ("fineweb", GOOD, None),
        ("gopher-repetition", f"{GOOD}\n\n{GOOD}\n\n{article(1)}", "dup_para_frac"),
        ("gopher-repetition", GOOD + "\nRead on." * 9, "dup_line_frac"),
        ("gopher-repetition", GOOD + " buy now" * 60, "top_2_gram"),
        ("gopher-repetition", GOOD + " " + GOOD[:400].replace("\n", " "), "duplicated_5_n_grams"),
        ("gopher-quality", GOOD[:200], "gopher_short_doc"),
        ("gopher-quality", GOOD + " #tag" * 30, "gopher_too_many_hashes"),
        ("gopher-quality", "- " + GOOD.replace("\n", "\n- "), "gopher_too_many_bullets"),
        ("gopher-quality", GOOD + " 1234" * 40, "gopher_below_alpha_threshold"),
        ("gopher-quality", GOOD.upper().replace("'S", ""), "gopher_enough_stop_words"),
        ("c4", GOOD + "\nThen lorem IPSUM follows.", "lorem_ipsum"),
        ("c4", GOOD + "\nif (x) { return }.", "curly_bracket"),
        ("c4", GOOD + "\n{", None),
        ("c4", article(0, 4), "too_few_sentences"),
        ("c4", article(0, 5).replace("\n", " "), None),
        ("fineweb-quality", GOOD.replace(".", ""), "line_punct_ratio"),
        ("fineweb-quality", GOOD + "".join(f"\nItem {number}." for number in range(20)), "short_line_ratio"),
        ("fineweb-quality", GOOD + "\nPlease share this page." * 2, "char_dup_ratio"),
        ("fineweb-quality", GOOD.replace("\n", "\n" * 12), "list_ratio"),
    ],
)
def test_each_rule_gives_its_reason(spec, text, reason):
    assert verdict_of(f"{spec}:language=en", [text]).reasons.get(0) == reason


def test_a_value_at_its_threshold_passes_and_a_threshold_can_be_off():
    text = " ".join(["the", "of", *(f"word{number}" for number in range(48))])
    assert not verdict_of("gopher-quality:language=en", [text]).reasons
    assert verdict_of("gopher-quality:language=en,min-doc-words=51", [text]).reasons == {0: "gopher_short_doc"}
    for off in ("0", "off"):
        assert not verdict_of(f"gopher-quality:language=en,max_doc_words={off}", [text]).reasons


def test_c4_rewrites_and_counts_and_fineweb_keeps_unended_lines():
    text = f"Home\r\n{GOOD}[12]\r\n\r\nThis site uses cookies.\nEnable JavaScript to go on.\nA heading of four"
    verdict = verdict_of("c4:language=en", [text])
    assert list(verdict.texts) == [GOOD]
    changes = {name: count for name, count in verdict.changes.items() if count}
    assert changes == {"c4_unended_lines": 2, "c4_citations": 1, "c4_policy_lines": 1, "c4_javascript_lines": 1}
    assert list(verdict_of("fineweb:language=en", [text]).texts) == [f"{GOOD}\nA heading of four"]


@pytest.mark.parametrize("unit", ["word ", "a", ".", "!", "a-", "[1", "\n", "(", "a@", "中", "a.b-", "'s"])
def test_a_text_of_one_repeated_unit_is_judged(unit):
    """In time that grew as the square of the size, these would pass the tests' limit."""
    for language in ("en", "zh"):
        assert 0 in verdict_of(f"fineweb:language={language}", ["x" + unit * 1_000_000]).reasons


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("gopher", "expected one of fineweb, gopher-repetition"),
        ("c4:min_sentences=3", "no option 'min_sentences'. The nearest are 'min_num_sentences'"),
        ("c4:min_num_sentences", "expected OPTION=VALUE"),
        ("c4:min_num_sentences=-1", "a number of 0 or more, or off"),
        ("c4:remove_citations=maybe", "True or False"),
        ("fineweb:language=english", "a code such as en"),
        ("fineweb:language=sw", "no thresholds for the language 'sw'"),
        ("language:keep=jp", "does not know 'jp'"),
        ("score:label=good", "it needs model="),
    ],
)
def test_a_wrong_spec_is_named(tmp_path, spec, message):
    with pytest.raises(silo.OptionError, match=message):
        silo.clean([GOOD], tmp_path / "out", filter=spec)


@pytest.mark.datatrove
@pytest.mark.parametrize("name", ["en_main", "en_whole_pages"])
def test_real_pages_fare_as_under_datatrove(name):
    lines = needs.shared(f"data/web/{name}.jsonl").read_bytes().splitlines()[::6]
    texts = [text for line in lines if (text := json.loads(line)["text"]).strip()]
    needs.module("datatrove")
    from datatrove.data import Document
    from datatrove.pipeline import filters

    theirs = filters.GopherRepetitionFilter(), filters.GopherQualityFilter()
    theirs += filters.C4QualityFilter(filter_no_terminal_punct=False), filters.FineWebQualityFilter()
    expected = []
    for document in (Document(text, "") for text in texts):
        failures = (outcome[1] for each in theirs if (outcome := each.filter(document)) is not True)
        expected.append(next(failures, None) or document.text)
    verdict = verdict_of("fineweb:language=en", texts)
    assert [verdict.reasons.get(place) or verdict.texts[place] for place in range(len(texts))] == expected
    assert 0.1 < len(verdict.reasons) / len(texts) < 0.9
