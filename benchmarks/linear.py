"""LinearSVC and LinearSVR beside their peers, each brought to within 0.1% of the best objective."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
from scipy import sparse

import gpusvm
from benchmarks import datasets, linear_peer
from benchmarks.results import Results, default_path
from benchmarks.trials import best_time, timed

CLOSE = 1e-3
STRICTNESS = 1, 10, 100  # times a peer's default, tried in turn until its objective is close
PATIENCE, LEAST_LIMIT = 8, 3.0  # a peer is stopped at this multiple of our time, or these seconds
SQUARED, HINGE = "squared_hinge", "hinge"
ABSOLUTE, SQUARES = "epsilon_insensitive", "squared_epsilon_insensitive"


class Row(NamedTuple):
    data: str
    rows: int | None = None
    steps: str = ""
    loss: str = SQUARED


ROWS = {
    "dense-50": Row("gaussians-50-binary", 200_000),
    "dense-200": Row("gaussians", 200_000),
    "mnist": Row("mnist", steps="/255"),
    "embeddings": Row("embeddings"),
    "sector": Row("sector"),
    "wordnet": Row("wordnet"),
    "wordnet-2": Row("wordnet", steps="nouns"),
    "dense-50-hinge": Row("gaussians-50-binary", 200_000, loss=HINGE),
    "embeddings-hinge": Row("embeddings", loss=HINGE),
    "wordnet-2-hinge": Row("wordnet", steps="nouns", loss=HINGE),
    "svr-50": Row("plane-50", 200_000, loss=ABSOLUTE),
    "svr-200": Row("plane-200", 200_000, loss=ABSOLUTE),
    "svr-200-squared": Row("plane-200", 200_000, loss=SQUARES),
    "svr-wordnet": Row("wordnet", steps="nouns numeric", loss=ABSOLUTE),
    "svr-raw-cpusmall": Row("cpusmall", steps="dense", loss=ABSOLUTE),
}


def objective(weights: Any, X: Any, y: Any, loss: str) -> float:
    """At C=1 and epsilon=0, from the definition. Intercepts are the last column of `weights`."""
    values = X @ weights[:, :-1].T + weights[:, -1]
    if "hinge" in loss:
        classes = np.unique(y)
        signs = np.where(y[:, None] == classes[-len(weights) :], 1, -1)
        errors = np.maximum(1 - signs * values, 0)
    else:
        errors = np.abs(values - y[:, None])
    return float((weights**2).sum() / 2 + (errors ** (2 if "squared" in loss else 1)).sum())


def peers_for(loss: str) -> list[str]:
    others = [name for name, solvers in linear_peer.SOLVERS.items() if loss in solvers]
    return ["sklearn", *others, *["snapml"] * ("hinge" in loss)]


def _fit_peer(command: list[Any], folder: Path, limit: float) -> tuple[float, Any] | None:
    """Its seconds and weights, or None if it was stopped."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        process.stdout.readline()
        try:
            if process.wait(limit + 1):  # a second to save its result
                raise RuntimeError(f"it ended with code {process.returncode}")
        except subprocess.TimeoutExpired:
            process.kill()
            return None
    with np.load(folder / "fit.npz") as saved:
        return float(saved["seconds"]), saved["weights"]


def compare(row: Row, X: Any, y: Any, python: Path, peers: list[str]) -> dict[str, Any]:
    is_classes = "hinge" in row.loss
    y = np.unique(y, return_inverse=True)[1] if is_classes else y
    model = (gpusvm.LinearSVC if is_classes else gpusvm.LinearSVR)(loss=row.loss, backend="numpy")
    seconds = best_time(lambda: model.fit(X, y), timed(lambda: model.fit(X, y)), 2.0)
    ours = objective(linear_peer.stacked(model.coef_, model.intercept_), X, y, row.loss)
    found: dict[str, Any] = {
        "shape": list(X.shape),
        "loss": row.loss,
        "seconds": seconds,
        "objective": ours,
        "duality_gap": model.report_.duality_gap,
        "peers": {},
    }
    if row.loss == SQUARED:
        kernel = gpusvm.SVC(kernel="linear", backend="numpy")
        found["kernel_seconds"] = timed(lambda: kernel.fit(X, y))
        found["kernel_converged"] = kernel.report_.converged
    limit = max(LEAST_LIMIT, PATIENCE * seconds)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "y.npy", y)
        if sparse.issparse(X):
            sparse.save_npz(folder / "X.npz", _with_short_indices(X), compressed=False)
        else:
            np.save(folder / "X.npy", X)
        for peer in peers:
            # The kernel estimator is set against scikit-learn too.
            own = max(limit, found.get("kernel_seconds", 0) * (peer == "sklearn"))
            found["peers"][peer] = result = {"limit": own}
            for strictness in STRICTNESS:
                task = folder, peer, row.loss, strictness, joblib.cpu_count()
                if not (fit := _fit_peer([python, linear_peer.__file__, *task], folder, own)):
                    break
                result |= {
                    "last_seconds": fit[0],
                    "excess": objective(fit[1], X, y, row.loss) / ours - 1,
                }
                if result["excess"] <= CLOSE:
                    result["seconds"] = fit[0]
                    break
            else:
                result["limit"] = result["last_seconds"]
    return found


def _with_short_indices(X: Any) -> Any:
    return sparse.csr_array((X.data, X.indices.astype("i4"), X.indptr.astype("i4")), X.shape)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.linear", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="ROW", choices=ROWS, help=", ".join(ROWS))
    add("--data", type=Path, help="the data folder")
    add("--peers", nargs="*", help="default: all that have the row's loss")
    add("--peer-python", type=Path, default=sys.executable, help="has snapml, liblinear-multicore")
    add("--results", type=Path, default=default_path("numpy"))
    options = parser.parse_args(arguments)
    try:
        results = Results(options.results, "numpy")
    except ValueError as error:
        parser.error(str(error))
    for name in options.names or ROWS:
        row = ROWS[name]
        peers = [p for p in peers_for(row.loss) if options.peers is None or p in options.peers]
        try:
            data = datasets.load(row.data, row.rows, row.steps, options.data)
        except datasets.UnavailableError as reason:
            print(f"{name:20} skipped: {reason}", flush=True)
            continue
        found = compare(row, data.X, data.y, options.peer_python, peers)
        results.content.setdefault("linear", {})[name] = found
        results.save()
        print(f"{name:20} {found}", flush=True)


if __name__ == "__main__":
    main()
