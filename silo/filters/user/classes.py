"""A transform that is written as a class."""

from typing import Any


class Transform:
    """Derive from it for a transform that loads something, or that is faster on many records at once.

    Write `setup` to load, and then either `__call__(self, record)` or `batch(self, records)`. Pass an instance as the
    transform, or the class itself if it takes no arguments.
    """

    def setup(self) -> None:
        """Is called once in each process that runs the transform, before its first record."""

    def __call__(self, record: Any, *source: Any) -> Any:
        """Takes one record, and returns what a transform's function would."""
        raise NotImplementedError("a silo.Transform needs a method __call__ or batch")

    def batch(self, records: list[dict[str, Any]], *source: Any) -> list[Any]:
        """Takes several records, and returns for each what a function would. None may depend on the others."""
        return [self(record, *source) for record in records]
