"""PCD as a competent user writes it in an afternoon: right on what training brings, no further."""

import numpy as np
import torch


def active_set(gramian, tau):
    """The weights of d, by Lawson and Hanson's method on the dual, or None if it finds none."""
    products, wanted = gramian[1:, 1:], tau * gramian.diagonal()[1:] - gramian[1:, 0]
    sizes = np.sqrt(products.diagonal()) + 1e-30
    mu, active = np.zeros(len(wanted)), np.zeros(len(wanted), bool)
    for _ in range(10 * len(gramian)):
        violations = np.where(active, 0.0, (wanted - products @ mu) / sizes)
        if violations.max(initial=0.0) <= 1e-6 * np.sqrt(gramian[0, 0]):
            return np.r_[1.0, mu]
        active[violations.argmax()] = True
        while True:
            block, goal = products[np.ix_(active, active)], np.zeros_like(mu)
            goal[active] = np.linalg.solve(block + 1e-7 * np.diag(block.diagonal()), wanted[active])
            if not (falling := active & (goal < 0)).any():
                break
            steps = np.where(falling, mu / np.where(falling, mu - goal, 1.0), np.inf)
            mu += steps.min() * (goal - mu)
            active[steps.argmin()] = False
        mu = goal
    return None


class Decent:
    """The Gramian and the output are summed in float32, whatever the input's dtype."""

    working = torch.float32

    def __init__(self, tau, beta, eps):
        self.tau, self.beta, self.eps = tau, beta, eps
        self.reset()

    def reset(self):
        self.count, self.averages = 0, np.zeros(0)

    def __call__(self, jacobian):
        rows = jacobian.detach().to(self.working)
        with torch.autocast(rows.device.type, enabled=False):
            # One float32 product over 16,000 columns can be 2e-3 off, depending on the BLAS.
            blocks = torch.stack([x @ x.T for x in rows.split(2**10, dim=1)])
            gramian = blocks.sum(dim=0).double().numpy()
            if not np.isfinite(gramian).all():
                return torch.full_like(jacobian.detach()[0], torch.nan)
            output = torch.from_numpy(self.weights(gramian)).to(rows) @ rows
        length = output.double().norm()
        return (output * (gramian[0, 0] ** 0.5 / length if length else 0.0)).to(jacobian.dtype)

    def weights(self, gramian):
        if len(gramian) != len(self.averages):
            self.count, self.averages = 0, np.zeros(len(gramian))
        self.count += 1
        self.averages = self.beta * self.averages + (1 - self.beta) * gramian.diagonal()
        scales = (self.averages / (1 - self.beta**self.count) + self.eps) ** -0.5
        weights = active_set(gramian * np.outer(scales, scales), np.asarray(self.tau))
        return np.eye(len(gramian))[0] if weights is None else weights * scales


class DecentInFloat64(Decent):
    working = torch.float64
