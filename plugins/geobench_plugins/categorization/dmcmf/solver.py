"""Minimises the paper's objective (7) block by block. The paper gives no solver. No step here can raise

    J = |M - I R'|^2 / 2 + nu |M - U|_1 + beta |N - N0|^2 / 2 + gamma |I - f(Y) B|^2 / 2
        + delta sum_ij N_ij |I_i - I_j|^2 / 4 + mu |R|^2 / 2 + theta |B|^2 / 2

for n graphlets Y with given labels U [n, c], refined labels M, codes I [n, t], and a graph N whose rows sum to 1.
"""

import copy
from collections.abc import Callable

import torch
from pydantic import Field
from scipy.sparse import csr_array
from torch import Tensor, nn

from geobench.api import Curves, FitOnly
from geobench_plugins.categorization.dmcmf import graph
from geobench_plugins.categorization.dmcmf.graphlets import Graphlets
from geobench_plugins.categorization.dmcmf.hashing import Hasher, HasherConfig, sign

_BATCH = 256


class SolverConfig(HasherConfig):
    nu: FitOnly[float] = Field(0.2, ge=0)
    """Cost of changing a label."""
    beta: FitOnly[float] = Field(0.3, gt=0)
    """Ties the graph to its start."""
    gamma: FitOnly[float] = Field(0.1, gt=0)
    """Ties the codes to the hash function."""
    delta: FitOnly[float] = Field(0.15, ge=0)
    """Makes neighbours' codes alike."""
    mu: FitOnly[float] = Field(0.3, gt=0)
    """Ridge on R."""
    theta: FitOnly[float] = Field(0.3, gt=0)
    """Ridge on B."""
    sweeps: FitOnly[int] = Field(8, ge=1)
    """Passes over all blocks of the objective."""
    refine_labels: FitOnly[bool] = True
    """`false` keeps M = U."""
    update_graph: FitOnly[bool] = True
    """`false` keeps N = N0."""
    tie_labels: FitOnly[bool] = False
    """All graphlets of a photo keep one refined label set."""
    rescale_beta: FitOnly[bool] = False
    """Multiply beta by bits x neighbours / 4, without which one differing bit empties an edge."""


class Solver:
    def __init__(self, graphlets: Graphlets, labels: Tensor, hasher: Hasher, config: SolverConfig) -> None:
        """`labels` are [photo, c], true or false."""
        self.graphlets, self.hasher, self.config = graphlets, hasher, config
        self.U = (2.0 * labels - 1)[graphlets.photo]
        self.M = self.U.clone()
        self.neighbours = graph.nearest_neighbours(graphlets)
        self.N0 = self.N = graph.initial_weights(self.U, self.neighbours)
        self.beta = config.beta * (config.bits * self.neighbours.shape[1] / 4 if config.rescale_beta else 1)
        # Codes that start from the features, or at random, end far worse.
        spread = (self.U - self.U.mean(0)) / (self.U.std(0) + 1e-6)
        self.I = sign(spread @ torch.randn(labels.shape[1], config.bits))
        self.R = torch.zeros(labels.shape[1], config.bits)
        self.optimizer = torch.optim.Adam(hasher.parameters(), 0.002, fused=True)
        self.fit_b()

    @property
    def steps(self) -> list[Callable[[], None]]:
        return [self.fit_r, self.fit_f, self.fit_codes, self.fit_graph, self.fit_labels]

    def solve(self) -> Curves:
        curves: Curves = {"objective": [], "flipped_labels": [], "dead_bits": []}
        for _ in range(self.config.sweeps):
            for step in self.steps:
                step()
            curves["objective"].append(self.objective())
            curves["flipped_labels"].append(float(self.flipped().sum()))
            curves["dead_bits"].append(float((sign(self.H).mean(0).abs() > 0.98).sum()))
        self.fit_b()
        return curves

    def flipped(self) -> Tensor:
        """[photo, c]: where most of a photo's graphlets have left its given label."""
        return self.graphlets.photo_means(self.M * self.U) < 0

    def objective(self) -> float:
        config = self.config
        return (
            _squares(self.M - self.I @ self.R.T) / 2
            + config.nu * _total((self.M - self.U).abs())
            + self.beta * _squares(self.N - self.N0) / 2
            + config.delta * _total(self.N * self._code_distances()) / 4
            + config.mu * _squares(self.R) / 2
            + self._hashing_terms()
        )

    def _hashing_terms(self) -> float:
        b = self.hasher.b
        return (
            self.config.gamma * _squares(self.I - self.H) + self.config.theta * (_squares(b.weight) + _squares(b.bias))
        ) / 2

    def _code_distances(self) -> Tensor:
        return self.graphlets.in_blocks(
            lambda rows: (self.I[rows, None] - self.I[self.neighbours[rows]]).square().sum(2)
        )

    def fit_r(self) -> None:
        self.R = ridge(self.I, self.M, self.config.mu).T

    @torch.no_grad()
    def fit_b(self) -> None:
        f, graphlets = self.hasher.f, self.graphlets
        hidden = graphlets.in_blocks(lambda rows: with_bias(f(graphlets.vectors(rows))))
        b = ridge(hidden, self.I, self.config.theta / self.config.gamma)
        self.hasher.b.load_state_dict({"weight": b[:-1].T, "bias": b[-1]})
        self.H = hidden @ b

    def fit_f(self) -> None:
        """One epoch of Adam, kept only if it does not raise J."""
        if self.config.layers == 1:
            return self.fit_b()
        before, state = self._hashing_terms(), copy.deepcopy(self.hasher.state_dict())
        for rows in torch.randperm(len(self.graphlets)).split(_BATCH):
            self.optimizer.zero_grad()
            nn.functional.mse_loss(self.hasher(self.graphlets.vectors(rows)), self.I[rows]).backward()
            self.optimizer.step()
        self.fit_b()
        if self._hashing_terms() > before:
            self.hasher.load_state_dict(state)
            self.optimizer.param_groups[0]["lr"] /= 2
            self.fit_b()
        return None

    def fit_codes(self) -> None:
        """Bit by bit, minimising -g'b - delta b'Wb / 2 for that bit's column b."""
        count, k = self.N.shape
        starts = range(0, count * k + 1, k)
        directed = csr_array((self.N.numpy().ravel(), self.neighbours.numpy().ravel(), starts), (count, count))
        weights = self.config.delta * (directed + directed.T) / 2
        degrees = torch.from_numpy(weights.sum(axis=1))

        def pull(column: Tensor) -> Tensor:
            return torch.from_numpy(weights @ column.numpy())

        overlaps = self.R.T @ self.R
        targets = (self.M @ self.R + self.config.gamma * self.H).T.contiguous()
        columns = self.I.T.contiguous()
        for bit, b in enumerate(columns):
            g, pulled = targets[bit] - overlaps[bit] @ columns + overlaps[bit, bit] * b, pull(b)
            # Adding D makes W positive semidefinite, so this minimises an upper bound that touches J at b.
            safe = g + pulled + degrees * b
            if not self.config.binary:
                b.copy_(safe / (overlaps[bit, bit] + self.config.gamma + 2 * degrees))
                continue
            bold = sign(g + pulled)
            gain = _total(bold * (g + pull(bold) / 2) - b * (g + pulled / 2))
            b.copy_(bold if gain >= 0 else sign(safe))
        self.I = columns.T.contiguous()

    def fit_graph(self) -> None:
        if self.config.update_graph:
            distances = self._code_distances()
            distances -= distances.amin(1, keepdim=True)  # changes no projection, and keeps float32 exact
            self.N = graph.project_to_simplex(self.N0 - self.config.delta * distances / (4 * self.beta))

    def fit_labels(self) -> None:
        if self.config.refine_labels:
            predicted = self.I @ self.R.T
            if self.config.tie_labels:
                predicted = self.graphlets.photo_means(predicted)[self.graphlets.photo]
            self.M = torch.where(self.U * predicted < -self.config.nu, -self.U, self.U)


def ridge(inputs: Tensor, targets: Tensor, strength: float) -> Tensor:
    gram, moments = strength * torch.eye(inputs.shape[1], dtype=torch.float64), torch.zeros((), dtype=torch.float64)
    for rows, wanted in zip(inputs.split(4096), targets.split(4096), strict=True):
        exact = rows.double()
        gram, moments = gram + exact.T @ exact, moments + exact.T @ wanted.double()
    return torch.linalg.solve(gram, moments).float()


def with_bias(inputs: Tensor) -> Tensor:
    return nn.functional.pad(inputs, (0, 1), value=1)


def _total(values: Tensor) -> float:
    return values.detach().sum(dtype=torch.float64).item()


def _squares(values: Tensor) -> float:
    return _total(values.square())
