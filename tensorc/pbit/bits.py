"""Bit-sliced arithmetic: each bit of a word is a lane of its own, and a number is a list of words, the lowest first."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import tensorc as tc

WORD = 32
_SLICED = 8
"""The leading bits of a draw that every lane takes for itself."""
RANDOM_WORDS = _SLICED + 4


def packed(flags: tc.Tensor) -> tc.Tensor:
    """Along the last axis, with the first in the lowest bit."""
    *lead, length = flags.shape
    lanes = tc.pad(flags, [(0, 0)] * len(lead) + [(0, -length % WORD)]).reshape(*lead, -1, WORD)
    return tc.sum(lanes.astype(tc.uint32) << tc.arange(WORD, dtype=tc.uint32), axis=-1, dtype=tc.uint32)


def unpacked(words: tc.Tensor, length: int) -> tc.Tensor:
    lanes = (words[..., None] >> tc.arange(WORD, dtype=tc.uint32)) & 1 != 0
    flags: tc.Tensor = lanes.reshape(*words.shape[:-1], -1)[..., :length]
    return flags


def filled(flags: tc.Tensor) -> tc.Tensor:
    """A word of ones for each that is true, and of zeros otherwise."""
    return -flags.astype(tc.uint32)


def where(mask: tc.Tensor, ones: tc.Tensor, zeros: tc.Tensor) -> tc.Tensor:
    return zeros ^ (mask & (ones ^ zeros))


def ahead(rolled: Callable[[int], tc.Tensor], distance: int) -> tc.Tensor:
    """Each lane takes the one that lies so far on in its row, from the words that lie `rolled(places)` on."""
    whole, rest = divmod(distance, WORD)
    return (rolled(whole) >> rest) | (rolled(whole + 1) << (WORD - rest)) if rest else rolled(whole)


def population(words: tc.Tensor) -> tc.Tensor:
    """The number of ones in each word."""
    pairs = words - (words >> 1 & 0x55555555)
    nibbles = (pairs & 0x33333333) + (pairs >> 2 & 0x33333333)
    return ((nibbles + (nibbles >> 4) & 0x0F0F0F0F) * 0x01010101 >> 24).astype(tc.int32)


def added(*columns: Sequence[tc.Tensor]) -> list[tc.Tensor]:
    """The sum of words that count 1 in the first column, 2 in the next, and so on, by carry-save adders."""
    digits, waiting, carries = [], list(columns), list[tc.Tensor]()
    while waiting or carries:
        terms, carries = [*(waiting.pop(0) if waiting else ()), *carries], []
        while len(terms) > 2:
            a, b, c, *terms = terms
            terms.append(a ^ b ^ c)
            carries.append(where(a ^ b, c, a))
        if len(terms) == 2:
            carries.append(terms[0] & terms[1])
            terms = [terms[0] ^ terms[1]]
        digits += terms
    return digits


def chosen(number: Sequence[tc.Tensor], options: Sequence[tc.Tensor]) -> tc.Tensor:
    """In each lane, the bit of `options[number]`.

    The lowest digit chooses last. It may be the same in every sweep, and all that it alone chose would then be stored.
    """
    if len(options) == 1:
        return options[0]
    return where(number[0], chosen(number[1:], options[1::2]), chosen(number[1:], options[::2]))


class Chances:
    """A table of probabilities, as fractions of 32 bits."""

    def __init__(self, chances: tc.Tensor) -> None:
        fractions = tc.where(chances < 1, (chances * 2.0**32).astype(tc.uint32), 2**32 - 1)
        places = tc.arange(WORD - 1, WORD - 1 - _SLICED, -1, dtype=tc.uint32)[:, None]
        table = tc.concat([filled(fractions >> places & 1), (fractions << _SLICED)[None]])
        *self.leading, self.rest = (list(row) for row in tc.materialize(table))

    def drawn(self, number: Sequence[tc.Tensor], active: tc.Tensor, random: Sequence[tc.Tensor]) -> tc.Tensor:
        """Sets each `active` lane with the probability that its `number` picks, from `RANDOM_WORDS` words.

        A lane compares a uniform draw with its fraction, from the highest bit down. Eight bits decide all but one lane
        in 256, and each of those gets a whole word to break its tie. Four such words are at hand: the fifth tie, which
        one word in six million has, shares the fourth's. So every lane's own probability is exact.
        """
        below, tied = tc.zeros_like(active), active
        for digits, draw in zip(self.leading, random):
            digit = chosen(number, digits)
            below, tied = below | (tied & digit & ~draw), tied & ~(digit ^ draw)
        for draw in random[_SLICED:]:
            served = tied if draw is random[-1] else tied & -tied
            below |= served & chosen(number, [filled(draw < rest) for rest in self.rest])
            tied = tied ^ served
        return below
