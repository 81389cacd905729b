"""Kernels and their regressions, densely and in float64."""

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax

from cupymix import falkon


def kernel_matrix(kernel, x, y):
    x, y = np.asarray(x, float), np.asarray(y, float)
    if not hasattr(kernel, "sigma"):
        products = kernel.gamma * x @ y.T + kernel.beta
        return (
            np.tanh(products) if isinstance(kernel, falkon.SigmoidKernel) else products ** getattr(kernel, "degree", 1)
        )
    r = np.linalg.norm((x[:, None] - y) / kernel.sigma, axis=2) if np.ndim(kernel.sigma) else cdist(x, y) / kernel.sigma
    nu = getattr(kernel, "nu", 0.5 if isinstance(kernel, falkon.LaplacianKernel) else np.inf)
    if nu == np.inf:
        return np.exp(-(r**2) / 2)
    z = np.sqrt(2 * nu) * r
    return {0.5: 1, 1.5: 1 + z, 2.5: 1 + z + z**2 / 3}[nu] * np.exp(-z)


def factor_t(kernel, centres, epsilon):
    return linalg.cholesky(kernel_matrix(kernel, centres, centres) + epsilon * len(centres) * np.eye(len(centres)))


def features(kernel, x, centres, epsilon):
    """K T^-1, in which both problems are plain linear ones."""
    t = factor_t(kernel, centres, epsilon)
    return linalg.solve_triangular(t, kernel_matrix(kernel, centres, x), trans="T").T


def with_intercept(model, known):
    """The features and a column of ones, which is zero if there is no intercept; and what the penalty weighs."""
    return np.column_stack([known, np.full(len(known), float(model.fit_intercept))]), np.r_[np.ones(known.shape[1]), 0]


def ridge_predictions(model, x, y, new, epsilon, weights=None):
    """With the fitted model's kernel, centres and settings."""
    weights = np.ones(len(x)) if weights is None else weights
    (known, penalised), (unknown, _) = (
        with_intercept(model, features(model.kernel_, rows, model.components_, epsilon)) for rows in (x, new)
    )
    weighted = known.T * weights / weights.sum()
    matrix = weighted @ known + np.diag(model.penalty_ * penalised + (1 - penalised) * (not model.fit_intercept))
    return unknown @ np.linalg.solve(matrix, weighted @ y)


def logistic_objectives(model, x, y, epsilon, weights=1.0):
    """The fitted model's, and the least that there is. With two classes, the first one's score is 0."""
    known, penalised = with_intercept(model, features(model.kernel_, x, model.components_, epsilon))
    truth, weights = y[:, None] == model.classes_, np.broadcast_to(weights, len(x)) / np.mean(weights) / len(x)
    free = slice(int(len(model.classes_) == 2), None)

    def scores(theta):
        everything = np.zeros(truth.shape)
        everything[:, free] = known @ theta
        return everything

    def objective(theta):
        return -weights @ log_softmax(scores(theta), axis=1)[truth] + model.penalty_ / 2 * np.sum(penalised @ theta**2)

    theta = np.zeros((known.shape[1], truth[:, free].shape[1]))
    for _ in range(100):
        chances = softmax(scores(theta), axis=1)[:, free]
        gradient = known.T * weights @ (chances - truth[:, free]) + model.penalty_ * penalised[:, None] * theta
        classes = range(chances.shape[1])
        blocks = [
            [known.T * weights * chances[:, a] * ((a == b) - chances[:, b]) @ known for b in classes] for a in classes
        ]
        hessian = np.block(blocks) + np.diag(np.tile(model.penalty_ * penalised + 1e-12, len(classes)))
        step = np.linalg.solve(hessian, gradient.T.ravel()).reshape(len(classes), -1).T
        if np.sum(gradient * step) < 1e-14:
            fitted = factor_t(model.kernel_, model.components_, epsilon) @ model.dual_coef_.reshape(len(theta) - 1, -1)
            return float(objective(np.vstack([fitted, model.intercept_]))), float(objective(theta))
        while objective(theta - step) > objective(theta):
            step /= 2
        theta = theta - step
    raise AssertionError("the reference did not converge")


def standardised(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)
