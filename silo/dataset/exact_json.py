"""Opens rows in `datasets` so that their JSON keeps its numbers. That library's own parser reads 0.3 as another."""

import json
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa


class _ExactJson(datasets.Json):  # type: ignore[misc]
    def decode_example(self, example_data: str | None, token_per_repo_id: Any = None) -> Any:
        return None if example_data is None else json.loads(example_data)


def with_exact_json(path: Path) -> Any:
    with pa.ipc.open_stream(str(path)) as reader:
        inferred = datasets.Features.from_arrow_schema(reader.schema)
    exact = {name: _ExactJson() if isinstance(kind, datasets.Json) else kind for name, kind in inferred.items()}
    rows = datasets.Dataset.from_file(str(path))
    rows.info.features = datasets.Features(exact)
    return rows
