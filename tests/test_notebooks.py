import json
from pathlib import Path

import pytest

from tests.models import python

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_to_a_passed_comparison(path):
    pytest.importorskip("tensorflow")
    cells = json.loads(path.read_text())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    assert "PASSED" in python(f"{code}\nprint(comparison)")
