"""Writes docs/reference.md, and puts the real output into the pages where they show another.

python scripts/update_docs.py [PAGE...]
"""

import sys
import tempfile
from pathlib import Path

from reference import reference

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from support.pages import PAGES, TRAINING_PAGES, as_it_runs  # noqa: E402

(ROOT / "docs" / "reference.md").write_text(reference())
for page in [Path(name).resolve() for name in sys.argv[1:]] or [page for page in PAGES if page not in TRAINING_PAGES]:
    with tempfile.TemporaryDirectory() as folder:
        page.write_text(as_it_runs(page, Path(folder)))
