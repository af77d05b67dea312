import re

import pytest

from support import needs

pytestmark = pytest.mark.torch


@pytest.mark.parametrize(
    ("name", "ranks"),
    [("classifier_ddp", 2), ("dual_encoder", 1), ("tagger", 1), ("language_model_accelerate", 2), ("without_torch", 1)],
)
def test_an_example_learns(launch, name, ranks):
    if name != "without_torch":
        needs.module("accelerate")
    losses = [
        float(loss)
        for loss in re.findall(r"loss (\S+)", launch(ranks, needs.ROOT / "docs" / "examples" / f"{name}.py"))
    ]
    assert len(losses) >= 10 and losses[-1] < losses[0] * 0.7
