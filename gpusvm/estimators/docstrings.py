"""The numpydoc text that the estimators share, and the decorators that put it in their help."""

import inspect
import re
from collections.abc import Callable
from functools import cache
from typing import Any

# In the order in which help shows them. Defaults are read from the signatures.
_PARAMETERS = """
C : float
    The price of a unit of error beyond the margin or tube. np.inf allows none.
nu : float
    In (0, 1]. The most that the share of errors can be, and the least that of support vectors.
epsilon : float
    The error that costs nothing: half the width of the tube.
Cs : array-like of float
    The values of C. None is 0.1, 1, 10, 100 and 1000, times the spread of y for regression.
gammas : list of float, "scale" or "auto"
    The values of gamma. None is gamma="scale" times 1/16, 1/4, 1, 4 and 16.
epsilons : array-like of float
    The values of epsilon. None is `epsilon` alone.
cv : int, splitter or iterable of splits
    As in GridSearchCV. None is 5 folds, stratified for classes.
scoring : str, callable, list or dict
    One metric or several, as in GridSearchCV. None is accuracy, or R² for regression.
refit : bool, str or callable
    Train the best cell on all rows, as `best_estimator_`. With several metrics, the name of the
    one that chooses it. A function takes `cv_results_`, and returns the cell's position.
return_train_score : bool
    Also score each fold's training rows.
kernel : str or callable
    "rbf", "linear", "poly", "sigmoid", "laplacian", "exponential", "multiquadric",
    "inverse_multiquadric", "wavelet", or a function from two sets of samples to their matrix.
    With "precomputed", X holds each sample's kernel values against the training samples.
gamma : {"scale", "auto"} or float
    The larger, the narrower the kernel. "scale" suits the variance of X: for "rbf", it is
    1 / (n_features * X.var()). "auto" is 1 / n_features.
degree : int
    The power of the "poly" kernel.
coef0 : float
    The constant term of the "poly" and "sigmoid" kernels.
class_weight : dict or "balanced"
    A factor on the weights of each class. "balanced" gives every class the same total.
probability : bool
    Also fit the sigmoids that `predict_proba` needs, by five-fold cross-validation.
multiclass : {"ovo", "ovr", "tree"}
    Train a problem for each pair of classes, each class, or each node of a tree of classes.
decision_function_shape : {"ovr", "ovo"}
    Whether `decision_function` has a column for each class, or for each pair.
break_ties : bool
    Settle a tied vote by the decision values, and not in favour of the first class.
random_state : int or RandomState
    Seeds the folds of `probability`, and the textbook solvers.
tol : float
    Training stops when the KKT gap is within this.
max_iter : int
    Stop each problem after this many steps, with a ConvergenceWarning. -1 is no limit.
max_time : float
    Stop after this many seconds, with a usable model and a ConvergenceWarning.
warm_start : bool
    Start a refit from the last solution. It reaches the same optimum.
backend : {"auto", "cupy", "numpy"}
    Where the arithmetic runs. "auto" takes a working GPU if the work is large enough.
precision : {"auto", "float32", "float64"}
    Of kernel values, whatever the dtype of X. "auto" uses float32 where it is exact enough.
cache_size : "auto" or float
    Megabytes for stored kernel values. "auto" takes a share of the free memory.
n_jobs : int
    Threads. None is every core that the process may use, within the limits of threadpoolctl,
    joblib and OMP_NUM_THREADS. Negative counts are as in joblib.
solver : {"block", "platt", "simplified"}
    The last two are the textbook methods, for comparison.
shrinking : bool
    Set aside the variables that seem settled at a bound. It affects only the speed.
verbose : bool or int
    Show a progress bar, with the KKT gap and the problems that are done.
lower : float
    What each feature's minimum becomes.
upper : float
    What each feature's maximum becomes.
X : array-like or sparse matrix of shape (n_samples, n_features)
    The samples, one to a row.
y : array-like of shape (n_samples,)
    The class or the target of each sample. It is ignored where it is optional.
sample_weight : array-like of shape (n_samples,)
    The weight of each sample. One of weight zero is left out.
groups : array-like of shape (n_samples,)
    The group of each sample, for a `cv` that keeps groups together.
"""

# For LinearSVC and LinearSVR. Those above serve for any that are not here.
LINEAR_PARAMETERS = """
C : float
    The price of a unit of loss.
penalty : {"l2", "l1"}
    The norm of the weights. "l1" is passed to scikit-learn.
loss : str
    "squared_hinge" or "hinge" for classes. "epsilon_insensitive" or "squared_epsilon_insensitive"
    for regression.
multi_class : {"ovr", "crammer_singer"}
    A problem for each class, or one for them all, which is passed to scikit-learn.
fit_intercept : bool
    Whether each function has a constant term.
intercept_scaling : float
    The intercept is the weight of a constant feature of this size: the larger, the less penalised.
dual : "auto" or bool
    Only for what is passed to scikit-learn. Otherwise the method follows from the data.
tol : float
    Training stops when the duality gap is within this share of the objective.
max_iter : int
    Stop each problem after this many passes over X, with a ConvergenceWarning.
random_state : int or RandomState
    Seeds the order of the rows in coordinate descent. None is a fixed order.
"""

_RESULTS = """
self : estimator
    This estimator, fitted.
labels : ndarray of shape (n_samples,)
    The class of each sample.
predictions : ndarray of shape (n_samples,)
    The prediction for each sample.
values : ndarray of shape (n_samples,)
    The value for each sample.
scores : ndarray of shape (n_samples,), (n_samples, n_classes) or (n_samples, n_pairs)
    As `decision_function_shape` says. With two classes, one score, positive for the second.
class_scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
    With two classes, one score, positive for the second.
probabilities : ndarray of shape (n_samples, n_classes)
    A column for each of `classes_`.
score : float
    Higher is better.
scaled : ndarray or sparse array of shape (n_samples, n_features)
    A new array, of float64.
"""

_FEATURES = """
n_features_in_ : int
    The number of columns of X. A kernel function leaves it unset.
feature_names_in_ : ndarray of shape (n_features,)
    The names of the columns, if X had them.
"""

CLASSES = """
classes_ : ndarray of shape (n_classes,)
    The labels, sorted.
"""

SVM = """
support_ : ndarray of shape (n_vectors,)
    The support vectors' rows in the training set.
support_vectors_ : ndarray or sparse matrix of shape (n_vectors, n_features)
    Those rows. Empty for a precomputed kernel or a kernel function.
n_support_ : ndarray of shape (n_classes,) or (1,)
    The number of support vectors, in each class if there are classes.
dual_coef_ : ndarray or sparse matrix of shape (n_problems, n_vectors)
    Their coefficients. For multiclass="ovo" it is LIBSVM's table, of n_classes - 1 rows.
coef_ : ndarray or sparse matrix of shape (n_problems, n_features)
    The weights of the features. Only the linear kernel has them.
intercept_ : ndarray of shape (n_problems,)
    The constant of each decision function.
gamma_ : float
    The number that `gamma` stood for.
n_iter_ : int or ndarray of shape (n_problems,)
    The solver's steps. A classifier has a count for each problem.
fit_status_ : int
    0 if the fit converged, and 1 if not.
shape_fit_ : tuple of int
    The shape of the training set.
report_ : Report
    The fit's `backend`, `precision`, `converged`, `kkt_gap`, `dual_objective` and `seconds`.
"""

CLASSIFIER = """
class_weight_ : ndarray of shape (n_classes,)
    The factors that `class_weight` stood for.
probA_ : ndarray of shape (n_problems,)
    A in LIBSVM's sigmoids, 1 / (1 + exp(A * f + B)). Empty without `probability`.
probB_ : ndarray of shape (n_problems,)
    B in those sigmoids.
"""

LINEAR = """
coef_ : ndarray of shape (n_problems, n_features), or (n_features,) for regression
    The weights of the features. Two classes make one problem.
intercept_ : ndarray of shape (n_problems,)
    The constant of each function. It is 0.0 without `fit_intercept`.
n_iter_ : int
    The most passes over X that any problem took.
report_ : LinearReport
    The fit's `backend`, `solver`, `converged`, `duality_gap`, `objective` and `seconds`.
"""

ONE_CLASS = """
offset_ : ndarray of shape (1,)
    `score_samples` less `decision_function`.
"""

SEARCH = """
best_estimator_ : SVC or SVR
    The best C and gamma, trained on all rows. Only with `refit`.
best_params_ : dict
    That C and gamma.
best_score_ : float
    Their mean score over the folds.
best_index_ : int
    Their position in `cv_results_`.
cv_results_ : dict
    The scores and times of every C and gamma, as in GridSearchCV. One that failed scores NaN.
n_splits_ : int
    The number of folds.
n_iter_ : int or ndarray of shape (n_problems,)
    That of `best_estimator_`.
"""

SCALER = """
minimum_ : ndarray of shape (n_features,)
    Each feature's least value in the training set.
maximum_ : ndarray of shape (n_features,)
    Its greatest.
"""


def public[F: Callable[..., Any]](*attributes: str, parameters: str = "") -> Callable[[F], F]:
    """Document a class's parameters and `attributes`, and give it its public name in pickles."""

    def decorate(kind: Any) -> Any:
        kind.__module__ = "gpusvm"
        # scikit-learn's notebook view shows descriptions only for a class that has a link.
        kind._doc_link_module = "gpusvm"
        kind._doc_link_template = "https://scikit-learn.org/stable/modules/svm.html"
        entries = "".join(text.lstrip() for text in (*attributes, _FEATURES))
        return _extended(kind, f"Attributes\n----------\n{entries}", parameters)

    return decorate


def returns[F: Callable[..., Any]](result: str) -> Callable[[F], F]:
    """Document a method's parameters and its result."""
    return lambda method: _extended(method, f"Returns\n-------\n{_entries(_RESULTS)[result]}")


def _extended[F: Callable[..., Any]](target: F, last_section: str, own: str = "") -> F:
    if target.__doc__ is None:  # under python -OO
        return target
    parameters = inspect.signature(target).parameters
    text = f"{inspect.cleandoc(target.__doc__)}\n"
    listed = ""
    for name, entry in (_entries(own) | _entries(_PARAMETERS) | _entries(own)).items():
        if name not in parameters:
            continue
        if (default := parameters[name].default) is not inspect.Parameter.empty:
            entry = entry.replace("\n", f", default={default!r}\n".replace("'", '"'), 1)
        listed += entry
    text += f"\nParameters\n----------\n{listed}" * bool(listed)
    target.__doc__ = f"{text}\n{last_section}"
    return target


@cache
def _entries(text: str) -> dict[str, str]:
    return {found[1]: found[0] for found in re.finditer(r"(\w+) : .*\n(?:    .*\n)+", text)}
