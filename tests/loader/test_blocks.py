"""The shuffle that keeps to a few blocks."""

import random
from collections import Counter

import numpy as np
import pytest

import silo
from silo.dataset.order import Units
from silo.loader.blocks import BlockOrder
from support.texts import sentences


def test_every_unit_comes_once_and_a_window_keeps_to_few_blocks():
    rng = random.Random(0)
    for key in range(300):
        count, block, at_once = rng.randint(1, 3000), rng.randint(1, 90), rng.randint(1, 9)
        order, cut = BlockOrder(Units(np.array([0, count]), [count]), key, block, at_once), rng.randint(0, count)
        units = np.concatenate([order.units_at(0, cut), order.units_at(cut, count + 5)])
        assert sorted(units.tolist()) == list(range(count))
        # Any stretch as long as a window lies in at most three, and a block in at most three of this grid's.
        assert len(set((units[cut : cut + block * at_once] // block).tolist())) <= 3 * (3 * at_once + 1)


def test_a_window_is_shuffled_and_differs_from_epoch_to_epoch():
    first, second = (BlockOrder(Units(np.array([0, 10**6]), [10**6]), key, 1000, 8).units_at(0, 8000) for key in (1, 2))
    assert 8 <= len(set((first[:200] // 1000).tolist())) <= 16 and np.ptp(first) > 10**5
    assert (np.abs(np.diff(first)) == 1).mean() < 0.01 and len(np.intersect1d(first, second)) < 2000


def test_each_window_of_a_mix_has_its_proportions():
    order = BlockOrder(Units(np.array([0, 9000, 9100]), [3000, 250]), 7, 50, 4)
    units = order.units_at(0, len(order))
    large, small = Counter(units[units < 9000].tolist()), Counter(units[units >= 9000].tolist())
    assert (len(large), large.total()) == (3000, 3000) and Counter(small.values()) == {2: 50, 3: 50}
    assert all(15 <= (units[start : start + 400] >= 9000).sum() <= 45 for start in range(0, 2800, 400))


@pytest.mark.parametrize("options", [{"batch_size": 7}, {"max_tokens": 300}, {"batch_size": 3, "whole_records": True}])
def test_ranks_see_each_row_once_and_resume_under_another_world_size(prepare, options):
    data = prepare(sentences(600), silo.Text(max_length=16, overflow="window"))

    def loader(rank=0, world_size=1, rows=40):
        return silo.Loader(data, shuffle=silo.Blocks(rows=rows, at_once=3), rank=rank, world_size=world_size, **options)

    whole = [batch.rows.tolist() for batch in loader()]
    assert sorted(row for rows in whole for row in rows) == list(range(len(data)))
    batches = iter(stopped := loader(1, 3))
    assert [next(batches).rows.tolist() for _ in range(5)] == whole[1:15:3]
    (resumed := loader(1, 2)).load_state_dict(stopped.state_dict())
    assert [batch.rows.tolist() for batch in resumed if len(batch.rows)] == whole[16::2]
    for other in (loader(rows=41), silo.Loader(data, **options)):
        with pytest.raises(silo.DatasetError, match="saved with blocks="):
            other.load_state_dict(stopped.state_dict())


def test_the_order_does_not_depend_on_the_shards(prepare, divide):
    one = prepare(sentences(600))
    divide(4000, 1000)
    many = prepare(sentences(600))
    assert many.summary["shards"] > 5 and one.summary["shards"] == 1
    for blocks in (silo.Blocks(), silo.Blocks(rows=30)):
        orders = [
            [batch.rows.tolist() for batch in silo.Loader(data, batch_size=9, shuffle=blocks)] for data in (one, many)
        ]
        assert orders[0] == orders[1]


@pytest.mark.parametrize("options", [{"rows": 0}, {"at_once": None}, {"rows": 2.5}])
def test_bad_sizes(options):
    with pytest.raises(silo.OptionError, match="whole number"):
        silo.Blocks(**options)
