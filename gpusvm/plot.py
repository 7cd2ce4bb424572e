"""Pictures of fitted models and searches. These need matplotlib, from the `plot` extra."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import ConfusionMatrixDisplay
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted

from gpusvm.estimators.inputs import to_host
from gpusvm.estimators.linear import LinearModel
from gpusvm.estimators.metrics import metric_of
from gpusvm.estimators.search_results import metrics_in

try:
    from matplotlib import pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.colors import PowerNorm
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle
except ImportError as error:
    raise ImportError("gpusvm.plot needs matplotlib: pip install matplotlib") from error

__all__ = ["decision_boundary", "search_grid"]

# Okabe and Ito's colour-blind-safe palette. Markers differ too, and cycle at another length.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442")
_MARKERS = "os^DvP"
_GRID_POINTS = 300
_MISREAD_SIDE = 4  # images across and down


def decision_boundary(model: Any, X: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw a fitted SVM over the rows X and y.

    A classifier of two features shows its regions and boundary, with the margins if it has two
    classes. A one-class model of two features shows its frontier, and needs no y. A regressor of
    one feature shows its curve and tube. Rows of X that are support vectors are circled.

    Parameters
    ----------
    model : estimator
        A fitted SVM, or a pipeline or search that ends in one.
    X : array-like of shape (n_samples, 2), or (n_samples, 1) for a regressor
        The rows to show.
    y : array-like of shape (n_samples,), optional
        Their classes or targets.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The drawing.
    """
    check_is_fitted(model)
    svm, steps = _unwrap(model)
    X = to_host(X)
    y = to_host(y)
    points = _dense(check_array(X, accept_sparse=True, dtype=np.float64))
    _check_drawable(svm, points, y)
    names = [str(name) for name in getattr(X, "columns", ["feature 1", "feature 2"])]

    def features(rows: Any) -> Any:
        """Plotted coordinates as the SVM sees them."""
        if hasattr(X, "columns"):
            rows = type(X)(dict(zip(X.columns, rows.T, strict=True)))
        for step in steps:
            rows = step.transform(rows)
        return rows

    ax = ax or plt.subplots(layout="constrained")[1]
    if isinstance(svm, LinearModel):  # it keeps none
        is_support = np.zeros(len(points), bool)
    else:
        is_support = _is_support(svm, features(points))
    if is_regressor(svm):
        grid = _span(points[:, 0])
        errors = np.abs(np.ravel(y) - svm.predict(features(points)))
        width = _tube_width(svm, errors, is_support)
        _draw_curve(ax, grid, svm.predict(features(grid[:, None])), width)
        points = np.column_stack([points, y])
        names = [names[0], "target"]
        _scatter(ax, points, 0, "rows")
    else:
        mesh = np.meshgrid(_span(points[:, 0]), _span(points[:, 1]))
        inputs = features(np.column_stack([axis.ravel() for axis in mesh]))
        if is_classifier(svm):
            _draw_classes(ax, svm, mesh, inputs, points, np.ravel(y))
        else:
            _draw_frontier(ax, mesh, svm.decision_function(inputs))
            inside = svm.predict(features(points)) == 1
            _scatter(ax, points[inside], 0, "inliers")
            _scatter(ax, points[~inside], 1, "outliers")
    if is_support.any():
        across, up = points[is_support].T
        ax.scatter(across, up, s=110, fc="none", ec="black", lw=0.8, label="support vectors")
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    for text in ax.legend(fontsize="small").get_texts():
        text.set_parse_math(False)
    return ax


def search_grid(search: Any, ax: Axes | None = None) -> Axes:
    """Draw the mean validation score of each C and gamma of a search.

    The best cell is outlined, and a cell that failed is grey. Where other parameters were searched
    too, a cell shows its best score.

    Parameters
    ----------
    search : SVCCV, SVRCV or GridSearchCV
        Fitted, over C or gamma or both.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The drawing.
    """
    check_is_fitted(search, "cv_results_")
    results = search.cv_results_
    means = results[f"mean_test_{metric_of(search.refit, metrics_in(results))}"]
    Cs, row = _levels(results, "C")
    gammas, column = _levels(results, "gamma")
    if Cs == gammas == [""]:
        raise ValueError("search_grid needs a search over C or gamma, and this one has neither.")
    scores = np.full((len(Cs), len(gammas)), np.nan)
    np.fmax.at(scores, (row, column), means)

    ax = ax or plt.subplots(layout="constrained")[1]
    colours = plt.get_cmap("viridis").with_extremes(bad="lightgrey")
    image = ax.imshow(scores, cmap=colours, origin="lower", aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="mean validation score")
    is_light = np.asarray(image.norm(scores)) > 0.6
    for i, j in sorted(set(zip(row, column, strict=True))):
        failed = np.isnan(scores[i, j])
        shade = "black" if failed or is_light[i, j] else "white"
        text = "failed" if failed else f"{scores[i, j]:#.4g}"
        ax.text(j, i, text, ha="center", va="center", color=shade, fontsize="small")
    ax.set_xticks(range(len(gammas)), gammas)
    ax.set_yticks(range(len(Cs)), Cs)
    ax.set(xlabel="gamma", ylabel="C")
    if np.isfinite(scores).any():
        best = np.nanargmax(means)
        corner = column[best] - 0.5, row[best] - 0.5
        ax.add_patch(Rectangle(corner, 1, 1, fill=False, color=_COLOURS[5], lw=3, clip_on=False))
        cell = {"C": Cs[row[best]], "gamma": gammas[column[best]]}
        ax.set_title("best: " + ", ".join(f"{name} = {at}" for name, at in cell.items() if at))
    return ax


def misread_images(images: Any, y: Any, predicted: Any) -> Figure:
    """The demo's picture: a confusion matrix beside the first images that were misread."""
    figure = Figure((11, 5.5), layout="constrained")
    left, right = np.asarray(figure.subfigures(1, 2))
    wrong = np.flatnonzero(predicted != y)
    left.suptitle(f"{len(y) - len(wrong)} of {len(y)} read correctly")
    shading = {"norm": PowerNorm(0.3)}  # so that a single error shows
    ConfusionMatrixDisplay.from_predictions(
        y, predicted, ax=left.subplots(), cmap="Blues", colorbar=False, im_kw=shading
    )
    shown = wrong[: _MISREAD_SIDE**2]
    right.suptitle("Misread" if len(shown) == len(wrong) else f"The first {len(shown)} misread")
    side = int(np.ceil(np.sqrt(len(shown))))
    for place, row in enumerate(shown, 1):
        ax = right.add_subplot(-(-len(shown) // side), side, place, xticks=[], yticks=[])
        ax.imshow(images[row], cmap="gray_r")
        ax.set_title(f"{y[row]} read as {predicted[row]}")
    return figure


def _unwrap(model: Any) -> tuple[Any, list[Any]]:
    """The SVM inside any pipelines and searches, and the steps that lead to it."""
    if hasattr(model, "best_estimator_"):
        return _unwrap(model.best_estimator_)
    if isinstance(model, Pipeline):
        svm, inner_steps = _unwrap(model[-1])
        steps = [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
        return svm, steps + inner_steps
    return model, []


def _check_drawable(svm: Any, points: Any, y: Any) -> None:
    if not (hasattr(svm, "support_") or isinstance(svm, LinearModel)):
        raise ValueError(f"decision_boundary draws SVMs, not {type(svm).__name__}.")
    if getattr(svm, "kernel", None) == "precomputed":
        raise ValueError("A precomputed kernel has no values between rows: use a callable kernel.")
    wanted, words = (1, "one feature") if is_regressor(svm) else (2, "two features")
    if points.shape[1] != wanted:
        raise ValueError(
            f"{type(svm).__name__} can be drawn for {words}, but X has {points.shape[1]}. Fit a "
            f"model on {words}, chosen from X or made with PCA(n_components={wanted}), and draw it."
        )
    if is_classifier(svm) or is_regressor(svm):
        if y is None:
            raise ValueError(f"Drawing {type(svm).__name__} needs y as well as X.")
        check_consistent_length(points, y)
    if is_classifier(svm) and (unknown := set(np.ravel(y).tolist()) - set(svm.classes_.tolist())):
        raise ValueError(f"y has labels that the model does not know: {sorted(unknown)}.")


def _is_support(svm: Any, inputs: Any) -> Any:
    """Which rows are support vectors: by value, since these need not be the training rows."""
    inputs = _dense(inputs)
    vectors = _dense(svm.support_vectors_)
    if not vectors.size:  # with a callable kernel, only their indices are kept
        is_training_set = len(inputs) == svm.shape_fit_[0]
        return np.isin(np.arange(len(inputs)), svm.support_) & is_training_set
    # The tolerance is for a model that was fitted on float32 rows.
    unit = np.abs(vectors).max(axis=0) + np.finfo(float).tiny
    distance, _ = KDTree(vectors / unit).query(inputs.clip(-2 * unit, 2 * unit) / unit, p=np.inf)
    return distance < 1e-6


def _draw_classes(ax: Axes, svm: Any, mesh: Any, inputs: Any, points: Any, y: Any) -> None:
    predicted = svm.predict(inputs).reshape(mesh[0].shape)
    for index, label in enumerate(svm.classes_):
        region = (predicted == label).astype(float)
        ax.contourf(*mesh, region, [0.5, 1.5], colors=[_colour(index)], alpha=0.2)
        _scatter(ax, points[y == label], index, f"class {label}")
        if len(svm.classes_) > 2:
            is_last = label == svm.classes_[-1]
            _contour(ax, mesh, region, [0.5], "solid", "boundary" if is_last else None)
    if len(svm.classes_) == 2:
        scores = svm.decision_function(inputs)
        _contour(ax, mesh, scores, [0], "solid", "boundary")
        _contour(ax, mesh, scores, [-1, 1], "dashed", "margins")


def _draw_frontier(ax: Axes, mesh: Any, scores: Any) -> None:
    ax.contourf(*mesh, scores.reshape(mesh[0].shape), [0, np.inf], colors=[_colour(0)], alpha=0.2)
    _contour(ax, mesh, scores, [0], "solid", "frontier")


def _tube_width(svm: Any, errors: Any, is_support: Any) -> float:
    """Epsilon. NuSVR finds its own: the least error of a support vector, if X shows them all."""
    if "epsilon" in svm.get_params():
        return float(svm.epsilon)
    return float(errors[is_support].min()) if is_support.sum() >= len(svm.support_) > 0 else 0.0


def _draw_curve(ax: Axes, grid: Any, curve: Any, width: float) -> None:
    ax.plot(grid, curve, color="black", label="prediction")
    if width:
        tube = curve - width, curve + width
        ax.fill_between(grid, *tube, color=_colour(1), alpha=0.3, label=f"tube (±{width:.3g})")


def _contour(
    ax: Axes, mesh: Any, values: Any, levels: list[float], style: str, label: str | None
) -> None:
    values = values.reshape(mesh[0].shape)
    ax.contour(*mesh, values, levels, colors="black", linestyles=style, linewidths=1)
    if label:  # a contour has no legend entry of its own
        ax.plot([], [], color="black", linestyle=style, linewidth=1, label=label)


def _scatter(ax: Axes, points: Any, index: int, label: str) -> None:
    marker = _MARKERS[index % len(_MARKERS)]
    ax.scatter(points[:, 0], points[:, 1], s=20, color=_colour(index), marker=marker, label=label)


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _span(values: Any) -> Any:
    margin = 0.1 * np.ptp(values) or 1.0
    return np.linspace(values.min() - margin, values.max() + margin, _GRID_POINTS)


def _dense(array: Any) -> Any:
    return array.toarray() if sparse.issparse(array) else np.asarray(array, dtype=np.float64)


def _levels(results: Any, name: str) -> tuple[list[str], Any]:
    """The labels of a searched parameter's values in order, and each cell's place among them."""
    keys = [key for key in results if key == f"param_{name}" or key.endswith(f"__{name}")]
    # A cell that does not set the parameter is masked, which `tolist` gives as None.
    values = np.ma.asarray(results[keys[0]]).tolist() if keys else [None] * len(results["params"])
    numbers = sorted({value for value in values if isinstance(value, int | float)})
    words = sorted(set(values) - set(numbers), key=str)
    labels = [format(number, ".3g" if number < 100 else "g") for number in numbers]
    labels += [word or "" for word in words]
    return labels, np.array([(numbers + words).index(value) for value in values])
