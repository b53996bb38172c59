"""The table in data/model_table.md, which docs/models.md sums up.

It is what callwright makes of each template in a folder.

python -m tests.model_table FOLDER
"""

import sys
from collections import defaultdict
from pathlib import Path

from tests.profiles import profile_of


def table(paths):
    rows = defaultdict(list)
    for path in paths:
        profile = profile_of(path.read_text())
        rows[profile.format.name].append(path.stem + "*" * bool(profile.format.reasoning))
    lines = [f"| `{name}` | {', '.join(stems)} |" for name, stems in sorted(rows.items())]
    return "\n".join(["| Format | Templates |", "|---|---|", *lines]).replace("*", " (R)")


if __name__ == "__main__":
    print(table(sorted(Path(sys.argv[1]).glob("*.jinja"))))
