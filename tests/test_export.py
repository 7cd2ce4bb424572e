"""The exports of docs/deployment.md, made and used where there is no gpusvm."""

import os
import pickle
import subprocess

import pytest
from sklearn.datasets import load_wine
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpusvm import SVC, to_sklearn
from tests.test_docs import FENCED, ROOT

START = """
import importlib.util, pickle
assert not importlib.util.find_spec("gpusvm")
theirs, X, labels, chances = pickle.load(open("model", "rb"))
"""
END = """
import onnxruntime
found = [onnxruntime.InferenceSession("wine.onnx").run(None, {"X": rows})]
for model in skops.io.load("wine.skops"), mlflow.sklearn.load_model("wine-mlflow"):
    found.append((model.predict(X), model.predict_proba(X)))
for own_labels, own_chances in found:
    assert (own_labels == labels).all() and abs(own_chances - chances).max() < 5e-3
"""


def test_onnx_skops_and_mlflow_keep_the_predictions(tmp_path):
    if not (python := os.environ.get("GPUSVM_EXPORT_PYTHON")):
        pytest.skip("set GPUSVM_EXPORT_PYTHON to a Python with the exporters, as .ci/run does")
    X, y = load_wine(return_X_y=True)
    ours = make_pipeline(StandardScaler(), SVC(probability=True)).fit(X, y)
    stored = to_sklearn(ours), X, ours.predict(X), ours.predict_proba(X)
    (tmp_path / "model").write_bytes(pickle.dumps(stored))
    page = (ROOT / "docs" / "deployment.md").read_text(encoding="utf-8")
    (example,) = (block["code"] for block in FENCED.finditer(page) if "skl2onnx" in block["code"])
    offline = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true"}
    subprocess.run(
        [python, "-I", "-c", START + example + END], cwd=tmp_path, env=offline, check=True
    )
