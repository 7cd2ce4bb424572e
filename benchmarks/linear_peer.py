"""One fit of a linear peer: `python linear_peer.py FOLDER PEER LOSS STRICTNESS THREADS`.

It imports nothing of the project's and keeps to Python 3.12, the last that Snap ML is built for.
It prints a line when the fit starts, and saves the seconds and the weights, intercepts last.
"""

import sys
import warnings
from pathlib import Path
from time import perf_counter

import numpy as np
from scipy import sparse

# LIBLINEAR's solver for each loss, with its default tolerance.
SOLVERS = {
    "liblinear-primal": {"squared_hinge": (2, 0.01), "squared_epsilon_insensitive": (11, 1e-4)},
    "liblinear-dual": {
        "squared_hinge": (1, 0.1),
        "hinge": (3, 0.1),
        "epsilon_insensitive": (13, 0.1),
    },
}


def sklearn_fit(X, y, loss, strictness):
    from sklearn.svm import LinearSVC, LinearSVR

    kind = LinearSVC if "hinge" in loss else LinearSVR
    model = kind(loss=loss, tol=1e-4 / strictness, max_iter=1000 * strictness, random_state=0)
    return lambda: model.fit(X, y), lambda: stacked(model.coef_, model.intercept_)


def snapml_fit(X, y, loss, strictness, threads):
    from snapml import SupportVectorMachine

    model = SupportVectorMachine(
        loss=loss,
        fit_intercept=True,
        tol=1e-3 / strictness,
        max_iter=1000 * strictness,
        n_jobs=threads,
    )
    return lambda: model.fit(X, y), lambda: stacked(model.coef_, model.intercept_)


def liblinear_fit(X, y, loss, strictness, threads, peer):
    """The conversion to its own format is not timed."""
    from liblinear.liblinearutil import problem, train

    solver, tol = SOLVERS[peer][loss]
    options = f"-q -B 1 -p 0 -s {solver} -e {tol / strictness}" + f" -m {threads}" * (solver != 13)
    data, models = problem(y, sparse.csr_matrix(X), bias=1), []

    def weights():
        model = models[-1]
        places = np.argsort(model.get_labels()) if "hinge" in loss else [0]
        planes = [model.get_decfun(int(k)) for k in (places[1:] if len(places) == 2 else places)]
        return stacked(*zip(*planes, strict=True))

    return lambda: models.append(train(data, options)), weights


def stacked(coef, intercept):
    return np.column_stack([np.atleast_2d(coef), np.ravel(intercept)])


def main(folder, peer, loss, strictness, threads):
    warnings.simplefilter("ignore")
    dense = folder / "X.npy"
    X = np.load(dense) if dense.exists() else sparse.csr_matrix(sparse.load_npz(folder / "X.npz"))
    task = X, np.load(folder / "y.npy"), loss, strictness
    if peer == "sklearn":
        fit, weights = sklearn_fit(*task)
    elif peer == "snapml":
        fit, weights = snapml_fit(*task, threads)
    else:
        fit, weights = liblinear_fit(*task, threads, peer)
    print("started", flush=True)
    start = perf_counter()
    fit()
    seconds = perf_counter() - start
    np.savez(folder / "fit.npz", seconds=seconds, weights=weights())


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:4], *map(int, sys.argv[4:]))
