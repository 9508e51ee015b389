"""Run each notebook in a real kernel, and then check what its prose says."""

import json
import shutil
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent.parent / "notebooks"
PATHS = sorted(FOLDER.glob("*.ipynb"))

CLAIMS = {
    "first_conversion": "assert np.mean(logits.argmax(axis=1) == inside) > 0.9",
    "detector": """
assert [segment.backend for segment in trt_graph().report.segments] == ["tensorrt"]
labels = [{network.labels[int(c)] for c in r["detection_classes"][0, : r["num_detections"][0]]} for r in results]
assert all(label in found for label, found in zip(["spoon", "motorcycle", "cat", "person"], labels, strict=True)), labels
""",
    "fp16_overflow": """
assert check(plain, quiet) and not failed
assert (by_layer.first.name, by_layer.first.step) == ("waves/gated/Mul", "engine"), by_layer
assert safe().report.precision_shares["FP16"] > 0.99
""",
    "training_loop": """
assert list(callback.comparisons) == [2, 4, 6, 8] and all(callback.comparisons.values())
assert (folder / "epoch8.trtkit").exists() and accuracy > 0.8
""",
}
PICTURES = {
    "detector": ["image/png", "The segments in running order", "A call, from left"],
    "fp16_overflow": ["Error against depth"],
    "training_loop": ["image/png"],
}
SLOW = {"detector"}


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_a_notebook_stores_no_outputs(path):
    assert not any(
        cell.get("outputs") or cell.get("execution_count") for cell in json.loads(path.read_bytes())["cells"]
    )


@pytest.mark.parametrize(
    "path", [pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.stem in SLOW)) for path in PATHS]
)
def test_a_notebook_runs_and_its_cells_can_run_again(path, tmp_path, monkeypatch):
    pytest.importorskip("tensorflow")
    import nbclient
    import nbformat

    code = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    code = [source for source in code for _ in range(1 if path.stem in SLOW else 2)]
    code += ["comparison.raise_if_failed()", CLAIMS[path.stem]]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in code])
    folder = shutil.copytree(FOLDER, tmp_path / "notebooks")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    try:
        notebook = nbclient.execute(notebook, cwd=str(folder), timeout=600, kernel_name="python3")
    except nbclient.exceptions.CellExecutionError as error:
        if error.ename == "LocalEntryNotFoundError":
            pytest.skip("needs huggingface.co for the weights")
        raise
    shown = json.dumps([cell.outputs for cell in notebook.cells])
    assert all(picture in shown for picture in PICTURES.get(path.stem, ()))
