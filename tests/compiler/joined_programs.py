"""Tangled programs that join slices at positions that are data to other tensors, some of them far longer.

Under a join a piece is computed for the elements of the other pieces too, far past its own ends.
"""

from typing import ClassVar

from tangled_programs import Tangle

import tensorc as tc

LONG = 1_000_000


def block(m, x, starts, sizes):
    if m is tc:
        return tc.dynamic_slice(x, starts, sizes)
    return x[tuple(slice(start, start + size) for start, size in zip(starts, sizes))].copy()


def assigned(x, place, value):
    x = x.copy()
    x[place] = value
    return x


def ends(m, short, length, kind):
    """The elements around `short`, once it lies in a long tensor, and the sum of all the others."""
    long, count = (m.arange(length, dtype="int32") % 7).astype(short.dtype), len(short)
    if kind == "pad":
        whole = m.pad(short, (length // 2, length // 2))
    elif kind == "assign":
        whole = assigned(long, slice(length // 2, length // 2 + count), short)
    else:
        whole = m.concatenate([long[: length // 2], short, long[length // 2 :]])
    return whole[length // 2 - 2 : length // 2 + count + 2] + (m.sum(whole.astype("int64")) % 5).astype(short.dtype)


class Joins(Tangle):
    helpers: ClassVar = Tangle.helpers | {"block": block, "assigned": assigned, "ends": ends}

    def steps(self):
        return [self.elementwise, self.reduce, self.view, self.product, self.scan, *[self.joined] * 4]

    def piece(self, x, shape, axis):
        """A gather whose positions nothing checks."""
        data = f"m.sum({self.any()}.astype('int64'))"
        sizes = [self.random.randint(1, n) for n in shape]
        starts = ", ".join(f"({data} + {self.pick(range(9))}) % {n - size + 1}" for n, size in zip(shape, sizes))
        places = f"{self.any()}.astype({self.pick(['int32', 'int64'])!r}).reshape(-1)[:9] * 5"
        taken = f"m.take({x}, {places}, axis={axis}, mode={self.pick(['clip', 'wrap'])!r})"
        return self.add(self.pick([f"block(m, {x}, [{starts}], {sizes})"] * 3 + [taken]))

    def joined(self, x, shape, axis):
        if axis is None or 0 in shape:
            return None
        piece = self.piece(x, shape, axis)
        piece = self.pick([piece, piece, f"({piece} + {piece})", f"m.flip({piece})"])
        before, length, kind = self.pick([1, 3, 40]), self.pick([70, 5000, LONG]), self.pick(["pad", "assign", "join"])
        corner = f"tuple(slice(n - size, n) for n, size in zip({shape}, {piece}.shape))"
        return self.pick(
            [
                f"m.concatenate({self.pick([[x, piece], [piece, x], [x, piece, x]])}, axis=None)".replace("'", ""),
                f"m.pad({piece}, ({before}, 2))",
                f"assigned({x}, {corner}, {piece})",
                f"ends(m, {piece}.reshape(-1), {length}, {kind!r})",
                f"ends(m, {piece}.reshape(-1), {length}, {kind!r})",
            ]
        )
