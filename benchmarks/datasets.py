"""Where each data set comes from, and the steps that prepare it for a workload."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import datasets
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
lazy import rdata

from benchmarks.synthetic import checkerboard, distorted_digits, friedman, gaussians, noisy_plane
from benchmarks.workloads import scale_gamma
lazy from gpusvm.io import read_dataset

TEST_ROWS = 10_000
BUNDLED = ("digits", "iris", "wine")
DRAWN: dict[str, Callable[[int], tuple[Any, Any]]] = {
    "gaussians": gaussians,
    "gaussians-50": partial(gaussians, features=50, classes=3),
    "gaussians-100": partial(gaussians, features=100),
    "friedman": friedman,
    "gaussians-50-binary": partial(gaussians, features=50),
    "plane-50": partial(noisy_plane, features=50),
    "plane-200": partial(noisy_plane, features=200),
}
BITMAPS = "textbook/digits-1-and-9.zip"
FASHION = "/usr/share/datasets/fashion-mnist"  # from Debian's dataset-fashion-mnist
R_LIBRARY = Path("/usr/lib/R/site-library")  # from Debian's r-cran-mlbench and r-cran-kernlab
WORDNET = Path("/usr/share/wordnet")  # from Debian's wordnet-base
# The R package of each, and its name there. All were first in UCI's repository.
TABLES = {
    "satellite": ("mlbench", "Satellite"),
    "shuttle": ("mlbench", "Shuttle"),
    "dna": ("mlbench", "DNA"),
    "spam": ("kernlab", "spam"),
    "caravan": ("kernlab", "ticdata"),
}
# The training file, then the test file if there is one.
FILES = {
    "mnist": ("mnist/train-images-idx3-ubyte.gz", "mnist/t10k-images-idx3-ubyte.gz"),
    "fashion": (f"{FASHION}/train-images-idx3-ubyte.gz", f"{FASHION}/t10k-images-idx3-ubyte.gz"),
    "embeddings": ("fortunes.npz",),  # from embed_texts.py
    "kannada": ("kannada/X_kannada_MNIST_test-idx3-ubyte.gz", "kannada/X_dig_MNIST-idx3-ubyte.gz"),
    "usps": ("usps/zip.train.gz", "usps/zip.test.gz"),
    "digits-1-9": (f"{BITMAPS}/trainingDigits", f"{BITMAPS}/testDigits"),
    "a9a": ("libsvm/a9a.gz", "libsvm/a9a.t.gz"),
    "ijcnn1": ("libsvm/ijcnn1.gz", "libsvm/ijcnn1.t.gz"),
    "letter": ("libsvm/letter.scale.gz", "libsvm/letter.scale.t.gz"),
    "reuters": ("libsvm/reuters-acq.gz", "libsvm/reuters-acq.t.gz"),
    "sector": ("libsvm/sector.scale.gz", "libsvm/sector.t.scale.gz"),
    "svmguide1": ("libsvm/svmguide1.gz", "libsvm/svmguide1.t.gz"),
    "abalone": ("libsvm/abalone_scale.gz",),
    "cal_housing": ("libsvm/cal_housing.gz",),
    "cod-rna": ("libsvm/cod-rna.std.gz",),
    "covtype": ("libsvm/covtype-20k.gz",),
    "cpusmall": ("libsvm/cpusmall.gz",),
    "heart_scale": ("libsvm/heart_scale.gz",),
    "w8a": ("libsvm/w8a.gz",),
}
# OpenML joins each set's training and test rows; the number says how many to train on.
OPENML: dict[str, tuple[dict[str, Any], int]] = {
    "mnist": ({"name": "mnist_784", "version": 1}, 60_000),
    "usps": ({"name": "usps", "version": 2}, 7_291),
    "a9a": ({"data_id": 1430}, 32_561),
    "ijcnn1": ({"data_id": 1575}, 49_990),
    "cod-rna": ({"data_id": 1241}, 59_535),
    "cal_housing": ({"data_id": 537}, 20_640),
}


class UnavailableError(Exception):
    """A data set cannot be had here, so its workloads are skipped."""


@dataclass(frozen=True)
class Data:
    X: Any
    y: Any
    X_test: Any
    y_test: Any
    held_out: bool = True  # otherwise the test rows are training rows

    def map_X(self, change: Callable[[Any], Any]) -> Data:
        return replace(self, X=change(self.X), X_test=change(self.X_test))

    def map_y(self, change: Callable[[Any], Any]) -> Data:
        return replace(self, y=change(self.y), y_test=change(self.y_test))

    def train_on(self, rows: Any) -> Data:
        return replace(self, X=self.X[rows], y=self.y[rows])


def load(name: str, rows: int | None, steps: str, folder: Path | None) -> Data:
    """The first `rows` training rows of a set, after each of the space-separated STEPS."""
    if name == "checkerboard" and rows:
        data = Data(*checkerboard(rows), *checkerboard(TEST_ROWS, seed=1))
    elif name in DRAWN and rows:
        X, y = DRAWN[name](rows + TEST_ROWS)
        data = Data(X[:rows], y[:rows], X[rows:], y[rows:])
    elif name == "distorted-mnist" and rows:
        mnist = _source("mnist", folder).map_X(lambda X: X.astype(np.uint8))
        data = Data(*distorted_digits(mnist.X, mnist.y, rows), mnist.X_test, mnist.y_test)
    else:
        data = _source(name, folder).train_on(slice(rows))
    for step in steps.split():
        data = STEPS[step](data)
    return data


@lru_cache(maxsize=2)
def _source(name: str, folder: Path | None) -> Data:
    if name in BUNDLED:
        parts = [getattr(datasets, f"load_{name}")(return_X_y=True)]
    elif name == "wordnet":
        parts = [_glosses()]
    elif name in TABLES:
        parts = [_table(*TABLES[name])]
    else:
        parts = _read(name, folder) if folder else _fetch(name)
    width = max(X.shape[1] for X, _ in parts)
    for X, _ in parts:
        if sparse.issparse(X):
            X.resize(X.shape[0], width)
    (X, y), (X_test, y_test) = parts[0], parts[-1]
    return Data(X, y, X_test, y_test, held_out=len(parts) == 2)


def _table(package: str, name: str) -> tuple[Any, Any]:
    """The last column is the label. Each factor becomes the number of its level."""
    if not (path := R_LIBRARY / package / "data" / f"{name}.rda").exists():
        raise UnavailableError(f"{path} is not installed")
    table = rdata.read_rda(path, default_encoding="ascii")[name]
    *features, labels = (c.cat.codes if c.dtype == "category" else c for _, c in table.items())
    return np.stack(features, axis=1, dtype=float), labels.to_numpy()


def _glosses() -> tuple[Any, Any]:
    """Tf-idf of WordNet's definitions, shuffled. A label is one of its 45 lexicographer files."""
    if not WORDNET.exists():
        raise UnavailableError(f"{WORDNET} is not installed")
    lines = [
        line for path in sorted(WORDNET.glob("data.*")) for line in path.read_text().split("\n")
    ]
    entries = [line for line in lines if line[:1].isdigit()]
    X = TfidfVectorizer().fit_transform(entry.partition("|")[2] for entry in entries)
    order = np.random.default_rng(0).permutation(len(entries))
    return sparse.csr_array(X)[order], np.array([int(entry.split()[1]) for entry in entries])[order]


def _read(name: str, folder: Path) -> list[tuple[Any, Any]]:
    label = 0 if name == "usps" else None
    try:
        return [read_dataset(folder / file, label=label) for file in FILES[name]]
    except FileNotFoundError as error:
        raise UnavailableError(error) from error


def _fetch(name: str) -> list[tuple[Any, Any]]:
    if name not in OPENML:
        raise UnavailableError(f"no OpenML copy of {name} is known; pass --data")
    query, rows = OPENML[name]
    try:
        X, y = datasets.fetch_openml(**query, as_frame=False, return_X_y=True)
    except OSError as error:
        raise UnavailableError(f"OpenML did not deliver {name} ({error}); pass --data") from error
    y = y.astype(float)
    return [(X[:rows], y[:rows]), (X[rows:], y[rows:])] if len(y) > rows else [(X, y)]


def _dense(X: Any) -> Any:
    return X.toarray() if sparse.issparse(X) else X


def _standardise(data: Data) -> Data:
    data = data.map_X(_dense)
    return data.map_X(StandardScaler().fit(data.X).transform)


def _tops(data: Data) -> Data:
    """Fashion-MNIST's T-shirts and pullovers, against its coats and shirts."""
    train, test = (np.isin(y, [0, 2, 4, 6]) for y in (data.y, data.y_test))
    return Data(data.X[train], data.y[train] > 2, data.X_test[test], data.y_test[test] > 2)


def _gram(data: Data) -> Data:
    return data.map_X(partial(rbf_kernel, Y=data.X, gamma=scale_gamma(data.X)))


STEPS: dict[str, Callable[[Data], Data]] = {
    "dense": lambda data: data.map_X(_dense),
    "float32": lambda data: data.map_X(lambda X: X.astype(np.float32)),
    "/255": lambda data: data.map_X(lambda X: X / 255),
    "standardised": _standardise,
    "unit-targets": lambda data: data.map_y(lambda y: (y - data.y.mean()) / data.y.std()),
    "even-odd": lambda data: data.map_y(lambda y: y % 2),
    "tops": _tops,
    "nouns": lambda data: data.map_y(lambda y: (y >= 3) & (y <= 28)),
    "numeric": lambda data: data.map_y(lambda y: y.astype(float)),
    "alternate": lambda data: data.map_y(lambda y: np.unique(data.y).searchsorted(y) % 2),
    "one-class-against-all": lambda data: data.map_y(lambda y: (y == data.y.min()).astype(int)),
    "sorted": lambda data: data.train_on(np.argsort(data.y, kind="stable")),
    "gram": _gram,
}
