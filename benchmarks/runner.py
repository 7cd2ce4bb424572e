"""Time every contender on one workload."""

import os
import pickle
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from time import monotonic
from typing import Any

import joblib
import numpy as np
from sklearn import svm
from sklearn.datasets import dump_svmlight_file, load_digits

import gpusvm
from benchmarks import isolation
from benchmarks.contenders import CONTENDERS, OURS
from benchmarks.datasets import TEST_ROWS, Data
from benchmarks.emulation import count_trial, is_emulated
from benchmarks.trials import Result, best_time, fit_trial, read_trial, timed
from benchmarks.workloads import Cluster, Fit, Process, Read, Workload
lazy from benchmarks.cluster import cluster_trial

Limit = Callable[[str], float]

# A peer has lost, and is stopped, at this multiple of the best peer's time.
PATIENCE = 1.1
LEAST_LIMIT = 1.0


@dataclass(frozen=True)
class Runner:
    backend: str
    peers: list[str] | None  # None leaves the choice to each workload
    timeout: float
    deadline: float
    peer_python: Path | None = None  # runs the peers' fits

    def contenders(self, workload: Workload) -> list[str]:
        if not isinstance(workload, Fit):  # these never use a GPU, and have peers of their own
            names = ["gpusvm", *(workload.peers if self.peers != [] else ())]
            return names if self.backend == "numpy" else []
        peers = [] if is_emulated(self.backend) else self.peers  # there is no time to compare
        if peers is None:
            on_gpu = ["gpusvm", *(["cuml"] if find_spec("cuml") and workload.peers else [])]
            peers = [*(on_gpu if self.backend == "cupy" else []), *workload.peers]
        if "cache_size" in workload.params:
            peers = [peer.partition("-")[0] for peer in peers]
        return list(dict.fromkeys([OURS[self.backend], *peers]))

    def run(self, workload: Workload, data: Data) -> Iterator[tuple[str, Result]]:
        best_peer = np.inf
        with tempfile.TemporaryDirectory() as folder:
            for name in self.contenders(workload):
                if monotonic() >= self.deadline:
                    return
                lost_at = max(PATIENCE * best_peer, LEAST_LIMIT)
                limit = partial(self._limit, lost_at=lost_at)
                measure = MEASURE[type(workload)]
                if isinstance(workload, Fit) and name not in OURS.values():
                    measure = partial(measure, python=self.peer_python)
                result = measure(name, workload, data, Path(folder), limit)
                if name not in (*OURS.values(), "cuml"):
                    best_peer = min(best_peer, result.get("seconds", np.inf))
                yield name, result

    def _limit(self, stage: str, lost_at: float) -> float:
        left = max(self.deadline - monotonic(), 0)
        if stage == "check":
            return min(left, 10 * self.timeout)
        return min(left, self.timeout, lost_at if stage == "run" else np.inf)


def _fit(
    name: str, workload: Fit, data: Data, folder: Path, limit: Limit, python: Path | None = None
) -> Result:
    suited = CONTENDERS[name].suited
    joblib.dump((suited(data.X), data.y), folder / "train")
    joblib.dump((suited(data.X_test[:TEST_ROWS]), data.y_test[:TEST_ROWS]), folder / "test")
    is_counted = is_emulated(CONTENDERS[name].params.get("backend", ""))
    trial = count_trial if is_counted else fit_trial
    return isolation.run(trial, (name, workload, folder), limit, python)


def _cluster(name: str, workload: Cluster, data: Data, folder: Path, limit: Limit) -> Result:
    joblib.dump((data.X, data.y), folder / "train")
    return isolation.run(cluster_trial, (workload, folder), limit)


def _read(name: str, workload: Read, data: Data, folder: Path, limit: Limit) -> Result:
    path = folder / f"train.{workload.form}"
    if workload.form == "csv":
        np.savetxt(path, np.column_stack([data.X, data.y]), fmt="%g", delimiter=",")
    else:
        _write_libsvm(data.X, data.y, path)
    return isolation.run(read_trial, (name, path), limit)


def _process(name: str, workload: Process, data: Data, folder: Path, limit: Limit) -> Result:
    _write_libsvm(data.X, data.y, folder / "train")
    _write_libsvm(data.X_test, data.y_test, folder / "test")
    if workload.name == "first-prediction":
        model = (gpusvm if name == "gpusvm" else svm).SVC().fit(*load_digits(return_X_y=True))
        (folder / f"{type(model).__module__}.pickle").write_bytes(pickle.dumps(model))
    programs = {"python": sys.executable, "gpusvm": f"{sysconfig.get_path('scripts')}/gpusvm"}

    def run_commands() -> None:
        cache = {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)} if workload.compiles else {}
        for program, *arguments in workload.commands[name]:
            subprocess.run(
                [programs.get(program, program), *arguments],
                cwd=folder,
                env=os.environ | cache,
                timeout=limit("run"),
                check=True,
                capture_output=True,
                text=True,
            )

    try:
        if name == "gpusvm" and not workload.compiles:
            run_commands()  # fills the Numba cache
        return {"seconds": best_time(run_commands, timed(run_commands), 3.0)}
    except subprocess.TimeoutExpired as error:
        return {"stopped": "run", "limit": error.timeout}
    except subprocess.CalledProcessError as error:
        return {"error": error.stderr.strip().rpartition("\n")[2] or str(error)}
    except FileNotFoundError as error:
        return {"error": f"{Path(error.filename).name} is not installed"}


def _write_libsvm(X: Any, y: Any, path: Path) -> None:
    if not path.exists():
        dump_svmlight_file(X, y, str(path), zero_based=False)


MEASURE: dict[type, Callable[..., Result]] = {
    Fit: _fit,
    Cluster: _cluster,
    Read: _read,
    Process: _process,
}
