"""The list of shipped models, from `exported_models/index.json`: each one's name, small id and hash."""

import json
from pathlib import Path

_PACKAGE = Path(__file__).parents[2]
# A wheel holds the folder inside the package; a checkout has it at the top.
FOLDER = _PACKAGE / "exported_models"
if not FOLDER.is_dir():
    FOLDER = _PACKAGE.parent.parent / "exported_models"

INDEX: dict[str, dict] = json.loads((FOLDER / "index.json").read_bytes())
NAMES_BY_HASH = {entry["sha256"]: name for name, entry in INDEX.items()}
NAMES_BY_ID = {entry["id"]: name for name, entry in INDEX.items()}
