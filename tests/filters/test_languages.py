"""Each text is judged by the thresholds of its own language, or by none."""

import json

import pytest
import yaml

import silo
from silo.filters.language_codes import as_code
from silo.filters.quality import thresholds
from support import needs
from support.filtering import article, native_tokens, verdict_of
from support.texts import write

GERMAN = """Der Reiher stand am frühen Morgen in der Mitte des Flusses und wartete auf die ersten Fische.
Von der Brücke aus sahen zwei Kinder zu, wie er langsam einen Schritt nach dem anderen machte.
Als die Fähre mit den Leuten aus dem Dorf näher kam, flog er über das Schilf zur alten Mühle.
Dort blieb er bis zum Abend sitzen, während im Garten die Äpfel für den Winter gepflückt wurden."""
CHINESE = """清晨的河边站着一只苍鹭，它一动不动地等待第一条鱼游过来。
两个孩子在桥上看了很久，直到渡船载着村里的人慢慢靠近。
苍鹭受到惊吓，越过芦苇飞向那座已经废弃多年的磨坊。
傍晚时分，果园里的工人摘完了苹果，它才重新回到水边休息。"""
SWAHILI = "Ndege alisimama katikati ya mto asubuhi na mapema, akisubiri samaki wa kwanza. Watoto wawili walimtazama."
FILE = {
    "dup_line_frac": 0.3,
    "top_n_grams": [[2, 0.5], [3, 0.5], [4, 0.5]],
    "dup_n_grams": [[n, 0.2] for n in range(5, 11)],
    "min_avg_word_length": 2,
    "max_avg_word_length": 12,
    "max_non_alpha_words_ratio": 0.7,
    "line_punct_thr": 0.1,
    "new_line_ratio": 0.2,
    "stopwords": ["na", "ya", "wa"],
}


def test_english_thresholds_touch_no_other_language(tmp_path):
    texts = [article(0), GERMAN, CHINESE, SWAHILI, "12 34 -- 56", CHINESE[:40], GERMAN[:96]]
    summary = silo.clean(texts, tmp_path / "out", filter="fineweb", scores=True)
    kept = [(record["detected_language"], record["text"]) for record in silo.read(tmp_path / "out")]
    assert kept == list(zip(["en", "de", "zh", "sw"], texts, strict=False))
    assert (summary["unjudged"], summary["dropped"]["no_language"], summary["kept"]) == ({"sw": 1}, 1, 4)


def test_c4_leaves_other_languages_unless_it_is_told_to():
    verdict = verdict_of("c4", [CHINESE])
    assert (verdict.reasons, verdict.texts, verdict.unjudged) == ({}, None, {0: "zh"})
    assert verdict_of("c4:language=en", [CHINESE]).reasons == {0: "too_few_sentences"}


def test_a_record_that_several_filters_let_pass_is_counted_once(tmp_path):
    assert silo.clean([SWAHILI], tmp_path / "out", filter=["gopher-quality", "c4"])["unjudged"] == {"sw": 1}


def test_text_without_spaces_has_word_sized_tokens_and_its_repeats_are_seen():
    tokens = [token for token in native_tokens(CHINESE, is_english=False) if token.isalpha()]
    assert 1.3 < len("".join(tokens)) / len(tokens) < 2.2
    repeated = CHINESE + "请" + CHINESE.replace("\n", "")[3:70]
    assert verdict_of("gopher-repetition", [CHINESE, repeated]).reasons == {1: "duplicated_5_n_grams"}


@pytest.mark.parametrize("given", ["swh_Latn.yml", ""])
def test_a_further_language_is_judged_by_its_file(tmp_path, given):
    write(tmp_path / "configs/swh_Latn.yml", yaml.dump(FILE))
    spec = f"fineweb:thresholds={tmp_path / 'configs' / given}"
    assert verdict_of(spec, [SWAHILI, GERMAN]).reasons == {0: "gopher_short_doc"}
    write(tmp_path / "configs/swh_Latn.yml", yaml.dump({"stopwords": []}))
    with pytest.raises(
        silo.InputError, match=r"swh_Latn.yml: expected one of FineWeb-2's files .* lacks 'dup_line_frac'"
    ):
        verdict_of(spec, [SWAHILI])


def test_the_language_filter_keeps_those_named():
    texts = [article(0), GERMAN, CHINESE, "\x00\x9f\ufffe " + GERMAN * 9]
    assert verdict_of("language:keep=de+zho", texts).reasons == {0: "language"}
    assert list(verdict_of("language:keep=en", texts).reasons) == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "code"),
    [("deu_Latn", "de"), ("cmn_Hani", "zh"), ("zh-Hant", "zh"), ("iw", "he"), ("nob", "nb"), ("hin_Latn", "hi-Latn")],
)
def test_a_language_has_one_code(name, code):
    assert as_code(name) == code


def test_the_built_in_figures_are_those_of_the_files():
    files = thresholds.files_at(str(needs.shared("data/web/fineweb2-configs")))
    assert len(files) == 32
    assert {code: thresholds.read_file(file) for code, file in files.items()}.items() <= thresholds.built_in().items()


def test_real_pages_get_their_language():
    right = []
    for file in needs.shared("data/web/languages").iterdir():
        texts = [json.loads(line)["text"] for line in file.read_bytes().splitlines()]
        right += [found == as_code(file.stem) for found in verdict_of("language", texts).languages]
    assert len(right) > 2000
    assert sum(right) / len(right) >= 0.99


def test_the_same_news_is_kept_alike_in_ten_languages():
    kept = {}
    for file in needs.shared("data/news").iterdir():
        lines = file.read_text("utf-8-sig").splitlines()
        verdict = verdict_of("fineweb", texts := ["\n".join(lines[at : at + 16]) for at in range(0, len(lines), 16)])
        assert not verdict.unjudged
        kept[file.suffix] = 1 - len(verdict.reasons) / len(texts)
    assert len(kept) == 10
    assert min(kept.values()) >= kept[".en"] - 0.05
