"""The executors run any stage."""

import contextlib

import pytest

from silo.engine.attempts import Span
from silo.engine.executor import Halted
from silo.engine.inline import InlineExecutor
from silo.engine.pool.process import Host
from silo.engine.pool.supervisor import Pool
from silo.report.progress import Reporter
from silo.resources.governor import Governor
from silo.resources.limits import detect_limits
from silo.resources.planner import Costs
from support.stages import Powers


def execute(kind, stage, spans):
    results = []
    common = stage, Governor(detect_limits(), Costs(None, 0), 2, None), results.append, Reporter()
    with contextlib.closing(Pool(*common, 60, Host([])) if kind == "pool" else InlineExecutor(*common)) as executor:
        with contextlib.suppress(Halted):
            for numbers in spans:
                executor.submit(Span(numbers))
        executor.finish()
    return executor, sorted(results)


@pytest.mark.parametrize("kind", ["inline", "pool"])
def test_results_and_the_first_error_come_back(kind):
    executor, results = execute(kind, Powers(2), [[1, 2], [3], [-4], [-5]])
    assert results == [5, 9] and "got -4" in str(executor.failure.error)


def test_a_dead_worker_is_replaced(tmp_path):
    executor, results = execute("pool", Powers(1, tmp_path / "died"), [[1, 2], [13], [20]])
    assert (results, executor.retries, executor.failure) == ([3, 13, 20], 1, None)
