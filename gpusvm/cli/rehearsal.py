"""Small jobs that between them run every loop, on every type that it can be given."""

import warnings
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpusvm import SVC, SVCCV, SVR, LinearSVC, NuSVC, backends
from gpusvm.io.contents import Options
from gpusvm.libsvm.data_file import read_libsvm

_DTYPES, _PRECISIONS = (np.float64, np.float32), ("auto", "float64")


def rehearse() -> Iterator[str]:
    """Yields the name of each part that is done."""
    random = np.random.default_rng(0)
    X = random.normal(size=(6000, 8))
    y, classes = np.sin(X[:, 0]) + X[:, 1] / 2, np.arange(6000) % 3 + (X[:, 0] > 0)
    words = sp.random_array((6000, 5000), density=0.002, format="csr", rng=random)
    pixels = random.integers(256, size=(3000, 200)) * (random.random((3000, 200)) < 0.6) / 255
    # Each suits another evaluator, with AVX2 and with AVX-512.
    tables = pixels, np.tile(X, 3), random.normal(size=(1500, 200))
    with warnings.catch_warnings(action="ignore"):
        for precision, n in product(_PRECISIONS, (150, 1500, 6000)):
            _run(SVC(probability=True, precision=precision), X[:n], classes[:n])
            _run(SVR(precision=precision), X[:n], y[:n])
        _run(NuSVC(nu=0.1), X[:150], classes[:150])
        _run(SVCCV(Cs=[1, 2], gammas=[0.1, 1], cv=2), X[:1500], classes[:1500])
        for solver in "platt", "simplified":
            _run(SVC(solver=solver), X[:60], classes[:60])
            _run(SVC(solver=solver, precision="float32"), X[:60], classes[:60])
        for precision in "float32", "float64":  # pair steps crawl here, so Newton's steps follow
            stiff = SVC(kernel="poly", degree=1, gamma=1, C=1e4, precision=precision, max_time=60)
            _run(stiff, X[:400], np.arange(400) % 2)
        yield "the solver"

        for dtype, precision in product(_DTYPES, _PRECISIONS):
            for rows, kernel in product(tables, ("rbf", "poly", "laplacian")):
                model = SVC(
                    kernel=kernel, precision=precision, tol=1e-3 if kernel != "rbf" else 1e-6
                )
                _run(model, rows[:3000].astype(dtype), classes[: len(rows[:3000])] > 1)
            gram = (X[:1500] @ X[:1500].T).astype(dtype)
            for own, rows in product((precision, "float32"), (gram, gram.T)):
                _run(SVC(kernel="precomputed", precision=own, C=0.01), rows, classes[:1500])
            # Many classes make stacks of blocks. A row that is off the grid needs floats.
            model = SVC(precision=precision).fit(pixels.astype(dtype), np.arange(3000) % 30)
            model.predict(pixels[:500].astype(dtype) * 0.9)
        for precision, rows in product(_PRECISIONS, (words, sp.csr_array(pixels))):
            _run(SVC(precision=precision), rows[:2000], classes[:2000])
        yield "kernels"

        for rows, labels in product((words, np.tile(pixels, 2) / 8), (classes, classes > 1)):
            _run(LinearSVC(), rows[:600], labels[:600])
        read_libsvm(b"1 1:0.5\n", Options())
        yield "linear models and files"

        if backends.gpu_status()[0]:
            for n in 1500, 6000:
                _run(SVC(), X[:n], classes[:n], backend="cupy")
            yield "the GPU"


def _run(model: Any, X: Any, y: Any, backend: str = "numpy") -> None:
    model.set_params(backend=backend).fit(X, y)
    for rows in 1, X.shape[0]:
        model.predict(X[:rows])
