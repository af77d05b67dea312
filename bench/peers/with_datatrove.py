"""datatrove's tokenizer. It cannot divide a file, so it runs as one task on the tokenizer's threads."""

import sys
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer

if __name__ == "__main__":
    _, source, tokenizer_file, out = sys.argv[1:]
    reader = JsonlReader(str(Path(source).parent), glob_pattern=Path(source).name, recursive=False)
    writer = DocumentTokenizer(out, tokenizer_name_or_path=tokenizer_file, eos_token=None, shuffle_documents=False)
    LocalPipelineExecutor([reader, writer], logging_dir=f"{out}/logs").run()
