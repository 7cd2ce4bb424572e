"""The checks that scikit-learn makes of every estimator."""

from sklearn.utils.estimator_checks import parametrize_with_checks

from gpusvm import SVC, SVR, LinearSVC, LinearSVR, NuSVC
from tests.estimators.support import NAMES, make


def expected_failures(estimator):
    """A subset of those that scikit-learn expects of its own class."""
    if isinstance(estimator, LinearSVC):
        return {}
    reason = "gamma='scale' ignores the weights, and two fits agree only within tol"
    failures = {f"check_sample_weight_equivalence_on_{x}_data": reason for x in ("dense", "sparse")}
    if isinstance(estimator, NuSVC):
        failures["check_class_weight_classifiers"] = "its weights make nu infeasible"
    return failures


@parametrize_with_checks(
    [
        *map(make, NAMES),
        SVC(kernel="precomputed"),
        SVR(kernel="precomputed"),
        LinearSVC(),
        LinearSVR(),
    ],
    expected_failed_checks=expected_failures,
)
def test_check(estimator, check):
    check(estimator)
