#!/usr/bin/env bash
# Runs the tests that start Ray and an S3 server: tests/offline.sh [PYTEST ARGUMENTS]
# Where it can, it gives them a network of loopback alone. Elsewhere their fixtures switch the cloud look-ups off.
set -euo pipefail
cd "$(dirname "$0")/.."
python - <<'DOWNLOAD'
from huggingface_hub import hf_hub_download
for model in ("google-bert/bert-base-uncased", "openai-community/gpt2"):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        hf_hub_download(model, name)
DOWNLOAD
isolate=()
if [[ -x ../shared/tools/offline && $EUID -eq 0 ]]; then isolate=(../shared/tools/offline); fi
exec "${isolate[@]}" pytest -q "${@:-tests/scale}"
