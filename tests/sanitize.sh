#!/usr/bin/env bash
# Runs the tests of the C code under AddressSanitizer and UBSan, on a copy of the package.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r silo "$work/"
include=$(python -c "import sysconfig; print(sysconfig.get_path('include'))")
for module in _loops encode/_kernel; do
  rm -f "$work/silo/$module".*.so
  gcc -shared -fPIC -g -O1 -Wall -Wextra -Werror -Wno-missing-field-initializers -DPy_LIMITED_API=0x030B0000 \
    -fsanitize=address,undefined -fno-sanitize-recover=all -I"$include" "silo/$module.c" -o "$work/silo/$module.abi3.so"
done
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)"
export LD_PRELOAD PYTHONPATH=$work PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0
python -P -c "import silo.encode._kernel as kernel; assert kernel.__file__.startswith('$work'), kernel.__file__"
python -P -m pytest -q tests/encode/test_kernel.py tests/encode/test_loops.py tests/encode/test_exact.py \
  tests/encode/test_speller.py -k "test_kernel or test_loops or ((test_awkward_text or test_made_up) and (uncased or gpt2 or t5))"
