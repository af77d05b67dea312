"""score and language give the probabilities of fastText's own program."""

import random
import shutil
import subprocess

import numpy as np
import pytest

import silo
from silo.filters import fasttext
from silo.texts import Texts
from support import needs
from support.texts import awkward_texts, sentence, write

LABELS = ["eng_Latn", "deu_Latn", "fra_Latn", "rus_Cyrl", "hin_Latn"]
KINDS = {
    "softmax with word n-grams": "-dim 24 -wordNgrams 3",
    "softmax, mapped": "-dim 8 -wordNgrams 2 -minn 1 -maxn 4",
    "no n-grams": "-dim 8",
    "hierarchical": "-dim 24 -loss hs -wordNgrams 2",
    "hierarchical, mapped": "-dim 6 -loss hs -wordNgrams 2 -minn 2 -maxn 4",
    "one against all": "-dim 8 -loss ova -wordNgrams 2",
    "quantised": "-dim 9 -wordNgrams 2 -minn 2 -maxn 3|-qnorm -cutoff 600",
    "quantised, narrow": "-dim 4 -loss hs -minn 2 -maxn 3|-dsub 3",
}


def texts_of(label, count):
    rng = random.Random(label)
    return [f"{sentence(rng, 12)} {label[:3]}{rng.randrange(9)} {sentence(rng, 5)}" for _ in range(count)]


def trained(folder, kind):
    needs.need(shutil.which("fasttext"), "needs the program fasttext")
    lines = [f"__label__{label} {text}\n" for at, label in enumerate(LABELS) for text in texts_of(label, 60 + 30 * at)]
    random.Random(0).shuffle(lines)
    files = ["-input", write(folder / "train.txt", "".join(lines)), "-output", folder / "model"]
    training, _, quantising = KINDS[kind].partition("|")
    settings = f"{training} -bucket 2000 -epoch 25 -lr 0.5 -thread 1".split()
    subprocess.run(["fasttext", "supervised", *files, *settings], check=True, capture_output=True)
    if quantising:
        subprocess.run(["fasttext", "quantize", *files, *quantising.split()], check=True, capture_output=True)
    return str(folder / ("model.ftz" if quantising else "model.bin"))


def predicted(model, texts):
    """Gives for each text the probability of each label that fastText lists."""
    lines = "".join(text.replace("\n", " ") + "\n" for text in texts).encode()
    printed = subprocess.run(
        ["fasttext", "predict-prob", model, "-", "5"], input=lines, check=True, capture_output=True
    )
    words = (line.replace("__label__", "").split() for line in printed.stdout.decode().splitlines())
    return [dict(zip(each[::2], map(float, each[1::2]), strict=True)) for each in words]


@pytest.mark.parametrize("kind", KINDS)
def test_probabilities_are_fasttexts_own(tmp_path, kind):
    model = trained(tmp_path, kind)
    texts = [*texts_of("deu_", 20), *awkward_texts(0, 150), "__label__x a\x01b", " ".join(texts_of("fra", 300))]
    texts = [text.replace("</s>", "") for text in texts]
    classifier = fasttext.Classifier(model, fasttext.load(model))
    expected = predicted(model, texts)
    # Under one against all, a sigmoid comes from a table, whose next step a rounding error may choose.
    tolerance = 0.009 if kind == "one against all" else 3e-5
    for number, label in enumerate(classifier.labels):
        ours = classifier.probability(Texts.of(texts), number)
        np.testing.assert_allclose(ours, [each.get(label, 0) for each in expected], atol=tolerance)
    assert np.ptp([each.get("deu_Latn", 0) for each in expected]) > 0.01


def test_score_drops_by_a_label_in_workers(tmp_path):
    model, texts = trained(tmp_path, "softmax, mapped"), texts_of("deu_Latn", 30) + texts_of("fra_Latn", 30)
    expected = [(text, each["deu_Latn"]) for text, each in zip(texts, predicted(model, texts), strict=True)]
    silo.clean(
        texts, tmp_path / "out", filter=f"score:model={model},label=__label__deu_Latn,min=0.5", scores=True, workers=2
    )
    found = [(record["text"], record["score_deu_Latn"]) for record in silo.read(tmp_path / "out")]
    assert found == [(text, pytest.approx(score, abs=3e-5)) for text, score in expected if score >= 0.5]
    assert 20 < len(found) < 40


def test_a_model_finds_the_language_that_later_rules_go_by(tmp_path):
    model, texts = (
        trained(tmp_path, "hierarchical"),
        texts_of("hin_Latn", 5) + texts_of("deu_Latn", 5) + texts_of("rus_Cyrl", 5),
    )
    summary = silo.clean(texts, tmp_path / "out", filter=[f"language:model={model},keep=hi+de", "gopher-quality"])
    assert (summary["unjudged"], summary["dropped"]) == ({"hi-Latn": 5}, {"language": 5, "gopher_short_doc": 5})


def test_a_wrong_label_or_a_damaged_file_is_named(tmp_path):
    model = trained(tmp_path, "quantised")
    with pytest.raises(silo.OptionError, match=r"expected one of its labels .*'deu_Latn'.*, got 'good'"):
        silo.clean(["a"], tmp_path / "out", filter=f"score:model={model},label=good")
    whole, rng = (tmp_path / "model.ftz").read_bytes(), random.Random(0)
    for size in (0, 3, 70, *rng.sample(range(len(whole)), 40)):
        with pytest.raises(silo.InputError, match="expected a whole fastText classifier"):
            fasttext.load(str(write(tmp_path / "cut.ftz", whole[:size])))
