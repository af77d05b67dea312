"""The same records in each way that silo divides differently."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq

from support.texts import jsonl, write

LAYOUTS = ("lines", "array", "csv", "gzip", "one group", "groups", "small files", "small gzips", "mixed")


def laid_out(folder, records, layout):
    """Writes the records, and gives their files in order."""
    folder.mkdir(exist_ok=True)
    if layout == "mixed":
        third = len(records) // 3
        pieces = {"gzip": records[:third], "groups": records[third:-third], "lines": records[-third:]}
        return [path for name, own in pieces.items() for path in laid_out(folder, own, name)]
    if layout.startswith("small"):
        suffix, pack = (".gz", gzip.compress) if layout == "small gzips" else ("", bytes)
        starts = range(0, len(records), 7)
        return [write(folder / f"{at:05}.jsonl{suffix}", pack(jsonl(records[at : at + 7]))) for at in starts]
    if layout in ("one group", "groups"):
        rows = 10 if layout == "groups" else len(records)
        pq.write_table(pa.Table.from_pylist(records), folder / "all.parquet", row_group_size=rows)
        return [folder / "all.parquet"]
    if layout == "csv":
        table = csv.DictWriter(text := io.StringIO(), list(records[0]), quoting=csv.QUOTE_ALL)
        table.writeheader()
        table.writerows(records)
        return [write(folder / "all.csv", text.getvalue())]
    if layout == "array":
        return [write(folder / "all.json", json.dumps(records))]
    if layout == "gzip":
        return [write(folder / "all.jsonl.gz", gzip.compress(jsonl(records)))]
    return [write(folder / "all.jsonl", jsonl(records))]
