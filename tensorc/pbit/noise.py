"""The randomness of a sweep, and the rules by which it flips a spin."""

from __future__ import annotations

from typing import NamedTuple

import tensorc as tc

METHODS = ("gibbs", "metropolis")


class Rule(NamedTuple):
    method: str
    attempted: float
    """The share of its moves that Metropolis tries. If it tried all, those that cost nothing would cycle for ever."""


class Noise(NamedTuple):
    """A flip changes the energy by twice its `alignment`, which is s f."""

    key: tc.Tensor
    gain: tc.Tensor
    """2 / T."""
    rule: Rule

    def chances(self, alignments: tc.Tensor) -> tc.Tensor:
        """The probability of each flip."""
        exponents = self.gain * alignments.astype(tc.float32)
        if self.rule.method == "gibbs":
            return tc.nn.sigmoid(-exponents)
        return self.rule.attempted * tc.exp(-tc.maximum(exponents, 0))

    def flips(self, alignments: tc.Tensor, words: tc.Tensor) -> tc.Tensor:
        """Whether a draw from each word is below `chances`, with no division."""
        draws, complements = _draws(words)
        with tc.options(math="fast"):
            odds = tc.exp(self.gain * alignments.astype(tc.float32))
        if self.rule.method == "gibbs":
            return draws * odds < complements
        return (draws < self.rule.attempted) & (draws * odds < self.rule.attempted)

    def thresholds(self, words: tc.Tensor) -> tc.Tensor:
        """The alignments below which `flips` holds. They cost more, but need not wait for the spins before."""
        (draws, complements), attempted = _draws(words), self.rule.attempted
        with tc.options(math="fast"):
            if self.rule.method == "gibbs":
                return tc.log(complements / draws) * (1 / self.gain)
            return tc.where(draws < attempted, tc.log(draws * (1 / attempted)) * (-1 / self.gain), -tc.inf)


def _draws(words: tc.Tensor) -> tuple[tc.Tensor, tc.Tensor]:
    """Uniform numbers of 24 bits, and 1 less each. Neither is ever 0."""
    uniform = (words >> 8).astype(tc.int32).astype(tc.float32) * 2.0**-24
    return (1 - uniform) - 2.0**-25, uniform + 2.0**-25
