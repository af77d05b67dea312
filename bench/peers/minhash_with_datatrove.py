"""datatrove's four steps for near duplicates, with FineWeb's settings, on a folder of JSON Lines."""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

if __name__ == "__main__":
    source, out, cores = sys.argv[1], sys.argv[2], int(sys.argv[3])
    writer = JsonlWriter(f"{out}/kept", compression=None)
    steps = [
        ([JsonlReader(source), minhash.MinhashDedupSignature(f"{out}/signatures")], cores),
        ([minhash.MinhashDedupBuckets(f"{out}/signatures", f"{out}/buckets")], minhash.MinhashConfig().num_buckets),
        ([minhash.MinhashDedupCluster(f"{out}/buckets", f"{out}/removed")], 1),
        ([JsonlReader(source), minhash.MinhashDedupFilter(f"{out}/removed"), writer], cores),
    ]
    for number, (pipeline, tasks) in enumerate(steps):
        LocalPipelineExecutor(pipeline, tasks, cores, logging_dir=f"{out}/logs{number}", start_method="fork").run()
