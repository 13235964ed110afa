"""What a PyTorch user would write, on the GPU if there is one. Data is placed before the timing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.svm_peers import ADAM_STEPS
from jaxlin import Linear


def _placed(*arrays: np.ndarray) -> list[Any]:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    return [torch.as_tensor(array, dtype=torch.float32, device=device) for array in arrays]


def _host(tensor: Any) -> np.ndarray:
    """This also waits for the device."""
    return tensor.detach().cpu().numpy()


def adam(grid: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> Callable[[], Linear]:
    """`svm_peers.plain_adam`, with all lanes in one product."""
    import torch

    X, y, C = _placed(rows, labels, len(labels) * grid)

    def sweep() -> Linear:
        w = torch.zeros(len(C), X.shape[1], device=X.device, requires_grad=True)
        b = torch.zeros(len(C), 1, device=X.device, requires_grad=True)
        optimizer = torch.optim.Adam([w, b], lr=0.1)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, ADAM_STEPS)
        for _ in range(ADAM_STEPS):
            optimizer.zero_grad()
            hinge = torch.relu(1 - y * torch.addmm(b, w, X.T)).mean(dim=1)
            (w.square().sum() / 2 + C @ hinge).backward()
            optimizer.step()
            schedule.step()
        return Linear(_host(w), _host(b)[:, 0])

    return sweep


def leave_one_out(grid: np.ndarray, rows: np.ndarray, targets: np.ndarray) -> Callable[[], Any]:
    """The best alpha and its `(T, d)` coefficients, from one eigendecomposition."""
    import torch

    raw_X, raw_y, alphas = _placed(rows, targets, grid)

    def select() -> tuple[float, np.ndarray]:
        X, y = raw_X - raw_X.mean(dim=0), raw_y - raw_y.mean(dim=0)
        values, vectors = torch.linalg.eigh(X.T @ X)
        Z, inverse = X @ vectors, 1 / (values.clamp(min=0) + alphas[:, None])
        coefficients = inverse[:, :, None] * (Z.T @ y)
        leverage = inverse @ Z.square().T + 1 / len(X)
        fitted = torch.einsum("nd,kdt->knt", Z, coefficients)
        best = ((y - fitted) / (1 - leverage[..., None])).square().mean(dim=(1, 2)).argmin()
        return float(alphas[best]), _host(vectors @ coefficients[best]).T

    return select


def himalaya_folds(
    grid: np.ndarray, folds: int, rows: np.ndarray, targets: np.ndarray
) -> Callable[[], Any]:
    """The same by k-fold validation, as himalaya has no leave-one-out in closed form."""
    from himalaya.backend import set_backend
    from himalaya.ridge import solve_ridge_cv_svd

    X, y, alphas = _placed(rows, targets, grid)
    set_backend("torch_cuda" if X.is_cuda else "torch")

    def select() -> tuple[float, np.ndarray]:
        best, w, *_ = solve_ridge_cv_svd(
            X, y, alphas, fit_intercept=True, cv=folds, local_alpha=False
        )
        return float(best[0]), _host(w).T

    return select


def ridge_heads(tasks: np.ndarray, labels: np.ndarray) -> Callable[[], Any]:
    """`heads.cholesky_head` under the loss of `heads.timed`: the value and the gradient."""
    import torch

    raw_X, raw_y = _placed(tasks, labels)
    raw_X.requires_grad_()

    def forward_and_backward() -> tuple[float, Any]:
        X, y = raw_X - raw_X.mean(dim=1, keepdim=True), raw_y - raw_y.mean(dim=1, keepdim=True)
        factor = torch.linalg.cholesky(X @ X.mT + torch.eye(X.shape[1], device=X.device))
        loss = torch.sin(torch.cholesky_solve(y[..., None], factor).mT @ X).sum()
        (gradient,) = torch.autograd.grad(loss, raw_X)
        return loss.item(), _OnDevice(gradient)

    return forward_and_backward


class _OnDevice:
    """A tensor that moves to the host only when it is judged, as JAX's results do."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return _host(self.tensor)
