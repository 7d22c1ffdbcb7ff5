"""Save a file, with what it gives, for each model that the current format has no fixture of.

Fixtures that exist are never rewritten: they stand for files that users already have.
"""

import json
import sys
from pathlib import Path

from betahat.core.migrations import FORMAT_VERSION

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from contract.frozen import FOLDER, MAKERS, answers

folder = FOLDER / f"v{FORMAT_VERSION}"
folder.mkdir(parents=True, exist_ok=True)
for name, make in MAKERS.items():
    path = folder / f"{name}.bh"
    if not path.exists():
        model = make()
        model.save(path)
        path.with_suffix(".json").write_text(json.dumps(answers(model)) + "\n")
        print(path.name)
