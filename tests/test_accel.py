"""gpusvm.accel. It changes other modules, so each test has a process."""

import pickle
import subprocess
import sys

import pytest
from sklearn import svm

from tests.estimators.support import blobs

SCRIPT = """
import pickle, sys
from pyod.models.ocsvm import OCSVM
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.parallel import Parallel, delayed
import beside

theirs, X, y = pickle.load(open(sys.argv[1], "rb"))
assert type(theirs).__module__ == "sklearn.svm._classes" and theirs.score(X, y) > 0.8
assert GridSearchCV(SVC(), {"C": [1, 2]}, n_jobs=2).fit(X, y).best_estimator_.report_.converged
assert LinearSVC("l1").fit(X, y).report_.solver == "scikit-learn"
workers = Parallel(n_jobs=2, initializer=len, initargs=("",))
detectors = workers(delayed(OCSVM().fit)(X) for _ in range(2))
print(__name__, *{type(each.detector_).__module__ for each in detectors}, beside.SVR.__module__)
"""


def run(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)


def test_a_script_its_libraries_and_its_workers_get_ours(tmp_path):
    (folder := tmp_path / "scripts").mkdir()
    (folder / "script.py").write_text(SCRIPT)
    (folder / "beside.py").write_text("from sklearn.svm import SVR")
    (tmp_path / "stored").write_bytes(pickle.dumps((svm.SVC().fit(*blobs()), *blobs())))
    done = run(tmp_path, "-m", "gpusvm.accel", "scripts/script.py", "stored")
    assert (done.stdout, done.returncode) == ("__main__ gpusvm gpusvm\n", 0), done.stderr


@pytest.mark.parametrize(
    ("start", "stop"),
    [
        ("accel.install(); accel.install()", "accel.uninstall(); accel.uninstall()"),
        ("shell.run_cell('%load_ext gpusvm.accel')", "shell.run_cell('%unload_ext gpusvm.accel')"),
    ],
)
def test_it_reaches_earlier_imports_and_can_be_undone(tmp_path, monkeypatch, start, stop):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    for name, library in ("before", "sklearn.svm"), ("during", "sklearn.svm"), ("own", "gpusvm"):
        (tmp_path / f"{name}.py").write_text(f"from {library} import SVC as Model")
    script = f"""
import before, gpusvm, sklearn.svm
from gpusvm import accel
from IPython import InteractiveShell
shell, theirs = InteractiveShell(), [sklearn.svm.SVC]
{start}
import during, own
assert before.Model is during.Model is sklearn.svm.SVC is gpusvm.SVC
assert type(gpusvm.to_sklearn(gpusvm.SVC().fit([[0], [1]], [0, 1]))) is theirs[0]
{stop}
assert before.Model is during.Model is sklearn.svm.SVC is theirs[0]
assert own.Model is gpusvm.SVC is not theirs[0]
print("done")
"""
    done = run(tmp_path, "-c", script)
    assert done.stdout == "done\n", done.stderr


def test_the_scripts_exit_status_is_kept_and_a_missing_one_is_named(tmp_path):
    (tmp_path / "fails.py").write_text("import sys; sys.exit(int(sys.argv[1]))")
    assert run(tmp_path, "-m", "gpusvm.accel", "-m", "fails", "7").returncode == 7
    assert "no file absent.py" in run(tmp_path, "-m", "gpusvm.accel", "absent.py").stderr
