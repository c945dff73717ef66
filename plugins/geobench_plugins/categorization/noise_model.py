"""How the training labels went wrong, estimated from scores that models gave to photos which they had not seen.

A photo's labels are either another photo's, or its own with single entries missing or added. The three rates are those
under which the given labels are likeliest.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

_HIGHEST_RATE, _RATE_PENALTY = 0.6, 5.0
_START = (-3.0, -4.0, 0.0, 0.0)
_NEIGHBOURS, _SHARPNESS, _MOST_COMPARED = 32, 32, 2048


class Diagnosis(NamedTuple):
    evidence: float
    """How much likelier the labels are with their photos than shuffled, as a logarithm."""
    rates: list[float]
    """Of swapped photos, of missing entries and of added ones."""
    own: Tensor
    """[photo]: the chance that its labels are not another photo's."""
    truth: Tensor
    """[photo, label]: the chance that the label applies, if they are not."""
    likeliest: Tensor
    """[photo, label]: the label set that suits it best, if they are."""


def minimise(loss: Callable[[], Tensor], parameters: Tensor, steps: int) -> Tensor:
    optimizer = torch.optim.LBFGS([parameters], max_iter=steps, history_size=8, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        (value := loss()).backward()
        return value

    optimizer.step(closure)
    return parameters.detach()


class NoiseModel:
    def __init__(self, labels: Tensor, looks: Tensor, seed: int) -> None:
        """`labels` are 0 or 1. `looks` has a row for each photo, whose dot products say which photos are alike."""
        self._labels, self._shares = labels, labels.mean(0).clamp(0.01, 0.99)
        self._pool = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))[:_MOST_COMPARED]
        self._sets, counts = labels[self._pool].unique(dim=0, return_counts=True)
        self._log_frequencies = (counts / counts.sum()).log()

        def nearest(rows: Tensor) -> tuple[Tensor, Tensor]:
            alike = (looks[rows] @ looks[self._pool].T).masked_fill(rows[:, None] == self._pool, -math.inf)
            return alike.topk(min(_NEIGHBOURS, len(self._pool) - 1))

        blocks = map(nearest, torch.arange(len(labels)).split(1024))
        alike, self._neighbours = (torch.cat(parts) for parts in zip(*blocks, strict=True))
        self._closeness = (alike.clamp(min=1e-6) / alike[:, :1].clamp(min=1e-6)) ** _SHARPNESS

    def _support(self, own: Tensor) -> Tensor:
        """[photo, 1 + set]: how much more a label set is like those of its neighbours than like any photo's.

        The first column is its own. A swapped set can be plausible label by label, and still be of another scene.
        """
        pooled = self._labels[self._pool]
        votes = F.normalize(self._closeness * own[self._pool][self._neighbours] + 1e-12, p=1)
        agreement = (-torch.cdist(pooled, self._sets, p=1)).exp()
        near = F.embedding_bag(self._neighbours, agreement, mode="sum", per_sample_weights=votes)
        own_near = (votes * (-(pooled[self._neighbours] - self._labels[:, None]).abs().sum(2)).exp()).sum(1)
        own_usual = (-torch.cdist(self._labels, self._sets, p=1)).exp() @ self._log_frequencies.exp()
        ratios = ((own_near + 1e-9) / (own_usual + 1e-9))[:, None], (near + 1e-9) / agreement.mean(0)
        return torch.cat(ratios, 1).log()

    def diagnose(self, logits: Tensor, own: Tensor) -> Diagnosis:
        """`own` is that of the last diagnosis. Entries are doubted only if that explains the labels clearly better."""
        support = self._support(own)
        simple, full = (self._by_photo(logits, support, allows_entries) for allows_entries in (False, True))
        (without, _), (cost, by_entry) = (self._by_entry(logits, full, allowed) for allowed in (False, True))
        return by_entry if max(full.evidence - simple.evidence, without - cost) > math.log(len(logits)) else simple

    def _by_photo(self, logits: Tensor, support: Tensor, allows_entries: bool) -> Diagnosis:
        """Each photo's label set competes with all the others' for it."""
        labels = self._labels
        # Those of `_chances`, the rate of swaps, and the weights of the scores and of the neighbours.
        values = torch.tensor([*_START, -2, 0, 0], requires_grad=True)

        def explain() -> tuple[Tensor, ...]:
            _, given, _, penalty = _chances(logits, values[:4], allows_entries)
            swapped, weights = _HIGHEST_RATE * values[4].sigmoid(), values[5:].exp()
            present, absent = (given / self._shares).log(), ((1 - given) / (1 - self._shares)).log()
            by_scores = torch.cat([((present - absent) * labels).sum(1, True), (present - absent) @ self._sets.T], 1)
            fits = weights[0] * by_scores + weights[1] * support
            by_set = fits[:, 1:] + self._log_frequencies
            if_own = (1 - swapped).log() + fits[:, 0] - by_set.logsumexp(1)
            either = torch.logaddexp(if_own, swapped.log())
            penalty += _RATE_PENALTY * swapped + values[4].square() / 100 + values[5:].square().sum() / 2
            return either.sum() - penalty, swapped, (if_own - either).exp(), by_set

        minimise(lambda: -explain()[0], values, 30)
        with torch.no_grad():
            evidence, swapped, own, by_set = explain()
        return Diagnosis(evidence.item(), [swapped.item(), 0, 0], own, labels, self._sets[by_set.argmax(1)])

    def _by_entry(self, logits: Tensor, found: Diagnosis, allows_entries: bool) -> tuple[float, Diagnosis]:
        """A competition of sets hardly tells the entries' rates, so those come from the entries' own likelihood.

        It gives the negative logarithm of that too.
        """
        values = torch.tensor(_START, requires_grad=True)

        def loss() -> Tensor:
            _, given, _, penalty = _chances(logits, values, allows_entries)
            return F.binary_cross_entropy(given, self._labels, found.own[:, None], reduction="sum") + penalty

        applies, given, rates, _ = _chances(logits, minimise(loss, values, 30), allows_entries)
        truth = torch.where(self._labels > 0, applies * (1 - rates[0]) / given, applies * rates[0] / (1 - given))
        return loss().item(), found._replace(rates=[found.rates[0], *rates.tolist()], truth=truth.clamp(0, 1))


def _chances(logits: Tensor, values: Tensor, allows_entries: bool = True) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """That a label applies and that it is given, the rates of missing and added entries, and what `values` cost.

    `values` stand for those two rates, and for the scale and the offset of the logits.
    """
    missing, added = rates = _HIGHEST_RATE * values[:2].sigmoid() * allows_entries
    applies = (logits * values[2].exp() + values[3]).sigmoid().clamp(1e-6, 1 - 1e-6)
    penalty = _RATE_PENALTY * rates.sum() + values[:2].square().sum() / 100 + values[2:].square().sum() / 2
    return applies, applies * (1 - missing) + (1 - applies) * added, rates, penalty
