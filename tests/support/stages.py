"""A stage that has nothing to do with text."""

import os
from dataclasses import dataclass
from pathlib import Path

from silo.engine.worker.protocol import Stage
from silo.errors import InputError


@dataclass(frozen=True)
class Powers(Stage):
    """Sums the powers of a span's numbers. The first worker that meets 13 dies, if there is a `marker` to leave."""

    runner = "support.stages:summing"
    exponent: int
    marker: Path | None = None


def summing(stage, memory, descriptors):
    def run(order, staged, report):
        if stage.marker and 13 in order.stretches and not stage.marker.exists():
            stage.marker.touch()
            os._exit(1)
        if min(order.stretches) < 0:
            raise InputError(f"expected no negative number, got {min(order.stretches)}")
        return sum(number**stage.exponent for number in order.stretches)

    return run
