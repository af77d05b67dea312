#!/usr/bin/env bash
# Runs the tests of the C code under AddressSanitizer and UBSan, on a copy of the package.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r silo "$work/"
include=$(python -c "import sysconfig; print(sysconfig.get_path('include'))")
build() {
  rm -f "$work/silo/$1".*.so
  gcc -shared -fPIC -g -O1 -Wall -Wextra -Werror -Wno-missing-field-initializers -DPy_LIMITED_API=0x030B0000 \
    -fvisibility=hidden -fsanitize=address,undefined -fno-sanitize-recover=all -I"$include" "silo/$2"/*.c \
    -o "$work/silo/$1.abi3.so"
}
build _loops native
build encode/_kernel encode/native
build filters/_native filters/native
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)"
export LD_PRELOAD PYTHONPATH=$work PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0
python -P -c "import silo.encode._kernel as kernel; assert kernel.__file__.startswith('$work'), kernel.__file__"
python -P -m pytest -q -n 2 tests/encode/test_kernel.py tests/encode/test_loops.py tests/encode/test_made_up.py \
  tests/encode/test_text_loops.py tests/filters/test_{rules,languages,rewriting,fasttext}.py \
  -m "not datatrove" -k "not portable or not test_made_up"
