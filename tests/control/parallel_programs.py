"""Seeded random loops whose rounds are mostly independent, long enough to fill vectors, in every width of dtype."""

import random

import numpy as np

DTYPES = ("bool", "int8", "uint8", "int16", "int32", "int64", "float32", "float64", "complex64", "complex128")


def arguments(seed):
    """Small whole numbers `x` and `w` to read, and `y` and `z` to write."""
    rng, draw = random.Random(seed), np.random.default_rng(seed).integers
    n, m = rng.choice([(72, 5), (150, 16), (33, 40), (1024, 3)])
    read, first, second = rng.choice(DTYPES[4:8]), rng.choice(DTYPES), rng.choice(DTYPES)
    written = draw(0, 2, n).astype(first), draw(0, 2, (m, n)).astype(second)
    return draw(0, 9, n).astype(read), draw(0, 9, (m, n)).astype(read), *written, int(draw(1, 4))


def source(seed):
    pick = random.Random(seed).choice

    def index():
        return pick(["i", "i", "i", "i - 1", "i - k", "i - j", "(i + j) % n", "n - 1 - i", "i // 2", "int(x[i])"])

    def number():
        part = pick([":i", "i:", "i : i + 4", "i::7"])
        return pick([f"x[{index()}]", f"w[j, {index()}]", f"w[j - 1, {index()}]", f"x[{part}].sum() % 8", "i % 5"])

    def test():
        return pick(["i % 4 != 1", "i != 9", "i >= k", "i > j", f"{number()} > 1", f"{number()} != {number()}"])

    def statement():
        target, value = pick(["y[i]", "z[j, i]", "z[j, i]", "z[j, n - 1 - i]", "y[i - k]"]), number()
        return pick([f"{target} = {value}"] * 4 + [f"total += {value}", f"top = max(top, {value})", "count += 1"])

    def lines():
        skipped = [f"if {test()}:", "    continue", statement()]
        guarded = [f"if {test()}:", f"    {statement()}"]
        inner = [f"for q in range({pick(['j', 'int(x[i])', '6'])}):", f"    total += w[q % m, {index()}]"]
        return pick([[statement()], guarded, guarded, [*guarded, "else:", f"    {statement()}"], skipped, inner])

    heads = ["for j in range(m):", f"for i in {pick(['range(n)', 'range(n)', 'range(1, n - 2)', 'range(0, n, 2)'])}:"]
    outer, inner = pick([heads, heads, heads[::-1], ["j = 1\n    if m:", heads[1]]])
    body = "".join(f"            {line}\n" for _ in range(pick([1, 1, 2, 3])) for line in lines())
    return (
        "def program(x, w, y, z, k):\n"
        "    (m, n), total, top, count = w.shape, x[0] * 0, x[0] * 0, 0\n"
        f"    {outer}\n        {inner}\n{body}"
        "    return total + x[0], top + x[0], count + x[0]\n"
    )
