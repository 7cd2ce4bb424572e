"""Seeded data sets of any size."""

from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.datasets import make_classification, make_friedman1

SIDE = 28
IMAGES_PER_WARP = 250


def distorted_digits(images: Any, labels: Any, rows: int, seed: int = 0) -> tuple[Any, Any]:
    """Shifted and bent uint8 copies of 28 x 28 images. A smaller set is the start of a larger."""
    rng = np.random.default_rng(seed)
    X, y = np.empty((rows, SIDE * SIDE), np.uint8), np.empty(rows, labels.dtype)
    for start in range(0, rows, IMAGES_PER_WARP):
        chosen = rng.choice(len(images), IMAGES_PER_WARP, replace=False)[: rows - start]
        X[start : start + len(chosen)] = _resample(images[chosen], _random_warp(rng))
        y[start : start + len(chosen)] = labels[chosen]
    return X, y


def checkerboard(rows: int, seed: int = 0) -> tuple[Any, Any]:
    """Uniform points on a 4 x 4 board, labelled by the colour of their square."""
    X = np.random.default_rng(seed).uniform(0, 4, (rows, 2))
    return X, X.astype(int).sum(axis=1) % 2


def gaussians(rows: int, features: int = 200, classes: int = 2) -> tuple[Any, Any]:
    """Overlapping classes, with no zeros to skip."""
    return make_classification(rows, features, n_informative=18, n_classes=classes, random_state=1)


def friedman(rows: int) -> tuple[Any, Any]:
    """A smooth function of ten features with little noise, so most support vectors are free."""
    return make_friedman1(rows, noise=0.1, random_state=0)


def noisy_plane(rows: int, features: int) -> tuple[Any, Any]:
    """A linear function of the rows of `gaussians`, whose features are correlated, with noise."""
    rng, (X, _) = np.random.default_rng(0), gaussians(rows, features)
    y = X @ rng.normal(size=features)
    return X, y / y.std() + 0.3 * rng.normal(size=rows)


def _random_warp(rng: np.random.Generator) -> Any:
    """Where each pixel is read from: a shift of up to two pixels, and a smooth bend of about ½."""
    bend = gaussian_filter(rng.normal(size=(2, SIDE, SIDE)), sigma=(0, 4, 4))
    source = np.indices((SIDE, SIDE)) + rng.uniform(-2, 2, (2, 1, 1)) + 0.5 * bend / bend.std()
    return source.clip(0, SIDE - 1.001).reshape(2, -1).astype(np.float32)


def _resample(images: Any, source: Any) -> Any:
    """Bilinear interpolation, with pixels as rows so that each gather is contiguous."""
    (down, right), (row, column) = np.modf(source)
    corner = (row * SIDE + column).astype(np.intp)
    pixels = np.ascontiguousarray(images.T)
    blended = np.full(pixels.shape, 0.5, np.float32)  # so that the cast rounds
    for row_step, row_share in ((0, 1 - down), (SIDE, down)):
        for column_step, column_share in ((0, 1 - right), (1, right)):
            blended += pixels[corner + row_step + column_step] * (row_share * column_share)[:, None]
    return blended.astype(np.uint8).T
