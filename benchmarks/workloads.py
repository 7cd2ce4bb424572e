"""Every benchmark row, as data."""

from dataclasses import dataclass, field
from typing import Any

# Peers run in this order, and each is stopped once it has lost: put the likely winner first.
INTEL = ("intelex-2000", "intelex-200")
ALL_PEERS = (*INTEL, "sklearn")
SKLEARN_FIRST = ("sklearn", "intelex-2000")


@dataclass(frozen=True)
class Workload:
    name: str
    data: str = "iris"
    steps: str = ""  # of datasets.STEPS
    rows: int | None = field(default=None, kw_only=True)
    peers: tuple[str, ...] = field(default=ALL_PEERS, kw_only=True)  # unless --peers says otherwise
    baseline: str | None = field(default=None, kw_only=True)  # another row to set our time against


@dataclass(frozen=True)
class Fit(Workload):
    """Fit and predict. SVCCV and SVRCV search the grid below, and peers use GridSearchCV."""

    estimator: str = "SVC"
    params: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Cluster(Workload):
    """SVC on a Dask array, whose rows are on `workers` processes of one thread."""

    workers: int = 2
    params: dict[str, Any] = field(default_factory=lambda: {"C": 10})


@dataclass(frozen=True)
class Read(Workload):
    """Read the training rows from a "libsvm" or "csv" file."""

    form: str = "libsvm"


@dataclass(frozen=True)
class Process(Workload):
    """Whole processes: each contender's commands, run where the data is in `train` and `test`."""

    commands: dict[str, list[list[str]]] = field(default_factory=dict)
    compiles: bool = False  # start from an empty Numba cache


SEARCH_CS = (0.3, 1, 3, 10, 30, 100)
SEARCH_GAMMAS = (0.25, 0.5, 1, 2, 4)  # times gamma="scale"
SEARCH_FOLDS = 5


def scale_gamma(X: Any) -> float:
    return float(1 / (X.shape[1] * X.var(dtype="float64")))


def fit(
    name: str,
    data: tuple[str, str],
    estimator: str = "SVC",
    *,
    rows: int | None = None,
    peers: tuple[str, ...] = ALL_PEERS,
    baseline: str | None = None,
    **params: Any,
) -> Fit:
    return Fit(name, *data, estimator, params, rows=rows, peers=peers, baseline=baseline)


def process(
    name: str, data: str = "iris", compiles: bool = False, **commands: list[list[str]]
) -> Process:
    peers = tuple(contender for contender in commands if contender != "gpusvm")
    return Process(name, data, commands=commands, compiles=compiles, peers=peers)


def iris_script(module: str) -> list[list[str]]:
    imports = f"from sklearn.datasets import load_iris; from {module} import SVC"
    return [
        [
            "python",
            "-c",
            f"{imports}; X, y = load_iris(return_X_y=True); SVC().fit(X, y).predict(X)",
        ]
    ]


def both(script: str) -> dict[str, list[list[str]]]:
    modules = {"gpusvm": "gpusvm", "sklearn": "sklearn.svm"}
    return {
        name: [["python", "-c", f"from {own} import SVC; {script}"]]
        for name, own in modules.items()
    }


def svmutil_script(package: str) -> list[list[str]]:
    train = "model = svm_train(*svm_read_problem('train'), '-q -c 1 -g 0.05')"
    predict = "svm_predict(*svm_read_problem('test'), model, '-q')"
    return [["python", "-c", f"from {package}.svmutil import *; {train}; {predict}"]]


def train_and_predict(train: str, predict: str) -> list[list[str]]:
    return [f"{train} -q -c 32 -g 2 train model".split(), f"{predict} test model out".split()]


DIGITS_FIT = "from sklearn.datasets import load_digits as load; SVC().fit(*load(return_X_y=True))"
TABLE_FIT = (
    "from sklearn.datasets import make_classification as make; "
    "X, y = make(12_000, 20, flip_y=0.1, random_state=0); SVC().fit(X, y).predict(X)"
)
# The runner leaves each library's model of the digits there.
LOAD_AND_PREDICT = (
    "import pickle; pickle.load(open(SVC.__module__ + '.pickle', 'rb')).predict([[1.0] * 64])"
)
MNIST, EVEN_ODD = ("mnist", "/255"), ("mnist", "/255 even-odd")
FASHION = "fashion", "/255"
USPS, DIGITS_1_9 = ("usps", ""), ("digits-1-9", "")
A9A, IJCNN1, LETTER = ("a9a", "dense"), ("ijcnn1", "dense"), ("letter", "dense")
REGRESSION = "standardised unit-targets"
KERNELS = ("laplacian", "exponential", "multiquadric", "inverse_multiquadric", "wavelet")
SIZES = {"10k": (10_000, ALL_PEERS), "100k": (100_000, INTEL), "1m": (1_000_000, ())}

# fmt: off
GROUPS: dict[str, list[Workload]] = {
    "digits": [
        fit("usps", USPS, C=10),
        fit("kannada", ("kannada", "/255"), C=10),
        fit("mnist-10k", MNIST, rows=10_000, C=10),
        fit("mnist", MNIST, peers=INTEL, C=10),
        fit("mnist-even-odd", EVEN_ODD, peers=INTEL, C=10),
        fit("usps-float32", ("usps", "float32"), baseline="usps", C=10),
        fit("usps-sorted", ("usps", "sorted"), baseline="usps", C=10),
    ],
    "dense": [
        fit("fashion", FASHION, peers=INTEL, C=10),
        fit("fashion-tops", ("fashion", "/255 tops"), peers=INTEL, C=10),
        fit("fashion-poly", FASHION, peers=INTEL, kernel="poly", C=10),
        fit("embeddings", ("embeddings", ""), C=10),
        fit("embeddings-2", ("embeddings", "alternate"), peers=INTEL, C=10),
        fit("table-3k-50", ("gaussians-50", ""), rows=3_000, C=10),
        fit("table-6k-100", ("gaussians-100", ""), rows=6_000, C=10),
        fit("svr-low-noise", ("friedman", "standardised"), "SVR", rows=20_000, peers=INTEL, C=10),
    ],
    "tabular": [
        fit("letter", LETTER, C=16, gamma=4),
        fit("letter-imbalanced", ("letter", "dense one-class-against-all"), C=16, gamma=4),
        fit("ijcnn1", IJCNN1, C=32, gamma=2),
        fit("cod-rna", ("cod-rna", "dense"), C=10),
        fit("covtype-20k", ("covtype", "standardised"), C=10),
        fit("w8a", ("w8a", "dense"), C=10, gamma=0.05),
        fit("a9a", A9A, C=1, gamma=0.05),
        fit("a9a-C100", A9A, peers=INTEL, C=100, gamma=0.05),
        fit("satellite", ("satellite", "standardised"), C=10),
        fit("shuttle", ("shuttle", "standardised"), C=10),
        fit("gaussians-200", ("gaussians", ""), rows=10_000),
        fit("checkerboard", ("checkerboard", ""), rows=5_000, peers=SKLEARN_FIRST, C=10, gamma=4),
    ],
    "family": [
        *(fit(f"{estimator.lower()}-{data}", (data, REGRESSION), estimator)
          for data in ("cal_housing", "cpusmall") for estimator in ("SVR", "NuSVR")),
        fit("nusvc-usps", USPS, "NuSVC", nu=0.1),
        fit("one-class-mnist-10k", MNIST, "OneClassSVM", rows=10_000, peers=("sklearn",), nu=0.1),
        fit("sector", ("sector", ""), peers=("intelex-2000", "sklearn"), C=10, gamma=1),
        fit("reuters", ("reuters", ""), peers=SKLEARN_FIRST, C=10, gamma=1),
        fit("w8a-sparse", ("w8a", ""), peers=INTEL, baseline="w8a", C=10, gamma=0.05),
        fit("a9a-sparse", ("a9a", ""), peers=(), baseline="a9a", C=1, gamma=0.05),
        fit("precomputed", ("usps", "gram"), peers=("sklearn",), C=10, kernel="precomputed"),
        fit("probabilities", USPS, baseline="usps", C=10, probability=True, random_state=0),
        fit("probabilities-ovr", USPS, peers=(), baseline="multiclass-ovr",
            multiclass="ovr", C=10, probability=True, random_state=0),
        fit("sector-probabilities", ("sector", ""), peers=(), baseline="sector",
            C=10, gamma=1, probability=True, random_state=0),
    ],
    # Timed only after all tuning. Do not tune on them.
    "unseen": [
        fit("dna", ("dna", ""), C=10),
        fit("spam", ("spam", "standardised"), C=10),
        fit("caravan", ("caravan", "standardised"), C=10),
    ],
    "small": [
        fit("iris", ("iris", ""), peers=SKLEARN_FIRST),
        fit("wine", ("wine", "standardised"), peers=SKLEARN_FIRST),
        fit("heart_scale", ("heart_scale", "dense"), peers=SKLEARN_FIRST),
        fit("bundled-digits", ("digits", ""), peers=SKLEARN_FIRST, C=10),
    ],
    "methods": [
        *(fit(f"solver-{solver}", DIGITS_1_9, peers=("sklearn",),
              solver=solver, C=200, gamma=1 / 20**2, tol=1e-4)
          for solver in ("block", "platt", "simplified")),
        fit("kernel-linear", USPS, kernel="linear"),
        fit("kernel-poly", USPS, kernel="poly", C=10),
        fit("kernel-sigmoid", USPS, kernel="sigmoid", gamma=0.001),
        *(fit(f"kernel-{kernel}", ("digits", ""), peers=(), baseline="bundled-digits",
              kernel=kernel, C=10)
          for kernel in KERNELS),
        *(fit(f"multiclass-{strategy}", USPS, peers=(), baseline="usps", multiclass=strategy, C=10)
          for strategy in ("ovr", "tree")),
    ],
    # GridSearchCV takes minutes a row, so it is timed once, with --peers, and its time is kept.
    "search": [
        fit("search-usps", USPS, "SVCCV", peers=()),
        fit("search-mnist-10k", MNIST, "SVCCV", rows=10_000, peers=()),
        fit("search-ijcnn1-15k", IJCNN1, "SVCCV", rows=15_000, peers=()),
        fit("search-even-odd-10k", EVEN_ODD, "SVCCV", rows=10_000, peers=()),
        fit("search-abalone", ("abalone", "dense"), "SVRCV", peers=()),
    ],
    "io": [
        Read("read-libsvm-10k", "ijcnn1", rows=10_000, peers=("sklearn",)),
        Read("read-libsvm-40k", "ijcnn1", rows=40_000, peers=("sklearn",),
             baseline="read-libsvm-10k"),
        Read("read-libsvm-sector", "sector", peers=("sklearn",)),
        Read("read-csv-10k", *IJCNN1, "csv", rows=10_000, peers=("pandas",)),
        Read("read-csv-40k", *IJCNN1, "csv", rows=40_000, peers=("pandas",),
             baseline="read-csv-10k"),
        Read("read-csv-400k", "friedman", "", "csv", rows=400_000, peers=("pyarrow", "pandas")),
    ],
    "process": [
        process("new-process", gpusvm=iris_script("gpusvm"), sklearn=iris_script("sklearn.svm")),
        process("first-run", compiles=True,
                gpusvm=iris_script("gpusvm"), sklearn=iris_script("sklearn.svm")),
        process("first-digits", compiles=True, **both(DIGITS_FIT)),
        process("first-12k", compiles=True, **both(TABLE_FIT)),
        process("first-prediction", compiles=True, **both(LOAD_AND_PREDICT)),
        process("help", gpusvm=[["gpusvm", "--help"]]),
        process("train-predict", "ijcnn1",
                gpusvm=train_and_predict("gpusvm train", "gpusvm predict"),
                libsvm=train_and_predict("svm-train -m 2000", "svm-predict")),
        process("svmutil", "svmguide1",
                gpusvm=svmutil_script("gpusvm"), libsvm=svmutil_script("libsvm")),
    ],
    # A tenth of support vectors x rows x 4 bytes.
    "cache": [
        fit("cache-ijcnn1", IJCNN1, baseline="ijcnn1", C=32, gamma=2, cache_size=55),
        fit("cache-a9a", A9A, peers=INTEL, baseline="a9a", C=1, gamma=0.05, cache_size=145),
        fit("cache-mnist-even-odd", EVEN_ODD, peers=INTEL, baseline="mnist-even-odd",
            C=10, cache_size=130),
    ],
    "cores": [
        fit("one-core-mnist", MNIST, peers=(), baseline="mnist", C=10, n_jobs=1),
        fit("one-core-even-odd", EVEN_ODD, peers=(), baseline="mnist-even-odd", C=10, n_jobs=1),
        fit("one-core-fashion", FASHION, peers=(), baseline="fashion", C=10, n_jobs=1),
        fit("one-core-embeddings-2", ("embeddings", "alternate"), peers=(),
            baseline="embeddings-2", C=10, n_jobs=1),
        fit("one-core-svr", ("friedman", "standardised"), "SVR", rows=20_000, peers=(),
            baseline="svr-low-noise", C=10, n_jobs=1),
        fit("one-core-a9a", A9A, peers=(), baseline="a9a", C=1, gamma=0.05, n_jobs=1),
        fit("one-core-letter", LETTER, peers=(), baseline="letter", C=16, gamma=4, n_jobs=1),
    ],
    "cluster": [
        Cluster("two-workers", *EVEN_ODD, peers=()),
        Cluster("one-worker", *EVEN_ODD, 1, peers=(), baseline="two-workers"),
        Cluster("two-workers-half-the-rows", *EVEN_ODD, rows=30_000, peers=()),
    ],
    "scale": [
        *(fit(f"distorted-{size}", ("distorted-mnist", "even-odd"), rows=rows, peers=peers, C=10)
          for size, (rows, peers) in SIZES.items()),
        *(fit(f"checkerboard-{size}", ("checkerboard", ""), rows=rows, peers=peers, C=10, gamma=4)
          for size, (rows, peers) in SIZES.items()),
        fit("search-mnist", MNIST, "SVCCV", peers=()),
    ],
}
# fmt: on
WORKLOADS = {workload.name: workload for group in GROUPS.values() for workload in group}


def select(names: list[str]) -> list[Workload]:
    """The named rows and groups, once each; with no names, every group but "scale"."""
    chosen: dict[str, Workload] = {}
    for name in names or [group for group in GROUPS if group != "scale"]:
        if name not in GROUPS | WORKLOADS:
            raise ValueError(f"Unknown row or group {name!r}. The groups are {', '.join(GROUPS)}.")
        chosen |= {row.name: row for row in GROUPS.get(name) or [WORKLOADS[name]]}
    return list(chosen.values())
