"""Puts gpusvm's estimators into sklearn.svm, so that scikit-learn's own tests run against them.

python -m pytest -p tests.sklearn_suite_plugin \
    --pyargs sklearn.svm.tests.test_svm sklearn.svm.tests.test_sparse
"""

import sklearn.svm

import gpusvm

ESTIMATORS = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR")
PRIVATE = {
    "test_libsvm_iris",  # mostly sklearn.svm._libsvm
    "test_tweak_params",  # assigns _dual_coef_
    "test_gamma_scale",  # reads _gamma
    "test_svc_raises_error_internal_representation",  # corrupts _n_support
}


def pytest_configure(config):
    """Swap before collection: the tests build estimators while they are imported."""
    for name in ESTIMATORS:
        setattr(sklearn.svm, name, getattr(gpusvm, name))
    config.addinivalue_line("markers", "thread_unsafe: scikit-learn's own marker")


def pytest_collection_modifyitems(config, items):
    dropped = [i for i in items if i.originalname in PRIVATE]
    items[:] = [item for item in items if item not in dropped]
    config.hook.pytest_deselected(items=dropped)
