import subprocess
import sys

import pytest

import silo
from support import needs
from support.batches import plain
from support.texts import sentences, write

pytestmark = pytest.mark.torch


@pytest.fixture
def data(prepare):
    needs.module("torch")
    return prepare(iter(sentences(41)))


@pytest.mark.parametrize(
    "options",
    [{}, {"multiprocessing_context": "fork"}, {"multiprocessing_context": "spawn", "persistent_workers": True}],
    ids=str,
)
def test_workers_repeat_no_row_and_leave_no_stale_position(data, options):
    def new_loader():
        return silo.Loader(data, batch_size=3, rank=1, world_size=2, collate=silo.Masked())

    torch, expected = needs.module("torch"), new_loader()
    batches = silo.torch.DataLoader(new_loader(), num_workers=3 if options else 0, **options)
    assert isinstance(batches, torch.utils.data.DataLoader) and len(batches) == len(expected) == 7
    states = []
    for batch, other in zip(batches, expected, strict=True):
        assert isinstance(batch["labels"], torch.Tensor) and plain([batch]) == plain([other])
        assert batches.state_dict() == expected.state_dict()
        states.append(batches.state_dict())
    assert plain(batches) == plain(expected)
    for loader in (batches, expected):
        loader.load_state_dict(states[2])
    assert plain(batches) == plain(expected) != []


def test_no_dev_shm_is_needed(data, tmp_path):
    script = write(
        tmp_path / "train.py",
        "import silo, sys\nprint(len(list(silo.torch.DataLoader(silo.Loader(silo.open(sys.argv[1]), batch_size=8)))))",
    )
    assert (
        subprocess.check_output([needs.root_tool("boxed"), "--shm", "none", "--", sys.executable, script, data.path])
        == b"6\n"
    )


def test_check_takes_a_transformers_tokenizer(data):
    load = needs.module("transformers").AutoTokenizer.from_pretrained
    data.check(tokenizer=load("google-bert/bert-base-uncased"))
    with pytest.raises(silo.DatasetError, match="differs"):
        data.check(tokenizer=load("google-bert/bert-base-cased"))
