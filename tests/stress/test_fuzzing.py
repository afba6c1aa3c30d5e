"""Seeded fuzzing of what simplifies or parses. TENSORC_TEST_SEEDS multiplies the cases."""

import itertools
import operator
import random
import re

import numpy as np
import pytest
from numpy_answers import FACTOR

import tensorc as tc
from tensorc import pbit
from tensorc.ir import index

NUMBERS = (1, 2, 2, 3, 4, 4, 5, 6, 8, 12, 16, 30)


def evaluated(x, values):
    """An index in normal form, as C would compute it: it must never divide a negative number."""
    args = [evaluated(arg, values) for arg in x.args]
    if x.op in ("div", "mod"):
        assert np.min(args[0]) >= 0
        found = args[0] // x.attr if x.op == "div" else args[0] % x.attr
    elif x.op == "affine":
        found = sum(map(operator.mul, args, x.attr[0])) + x.attr[1]
    else:
        found = x.attr if x.op == "constant" else values[x]
    assert x.bounds[0] <= np.min(found) and np.max(found) <= x.bounds[1]
    return found


def random_step(rng):
    """A function that takes two indices, or two arrays of Python's arithmetic."""
    n, m, shift = rng.choice(NUMBERS), rng.choice(NUMBERS), rng.randint(-20, 20)
    steps = [
        lambda a, b: a + b,
        lambda a, b: a * n - b,
        lambda a, b: a * n + b % n,
        lambda a, b: -a + shift,
        lambda a, b: a // n,
        lambda a, b: (a + shift) % n,
        lambda a, b: a // n * n + a % n + b,
        lambda a, b: a // n % m * n * shift + a % n * shift,
    ]
    return rng.choice(steps)


def test_the_index_simplifier_keeps_every_value_and_its_bounds():
    for seed in range(250 * FACTOR):
        rng = random.Random(seed)
        shape = tuple(rng.choice(NUMBERS[1:-1]) for _ in range(3))
        values = dict(zip(index.axes(shape), np.indices(shape)))
        pairs = list(values.items())
        for _ in range(8):
            step, (a, plain_a), (b, plain_b) = random_step(rng), rng.choice(pairs[-3:]), rng.choice(pairs)
            pairs.append((step(a, b), step(plain_a, plain_b)))
            assert np.all(evaluated(pairs[-1][0], values) == pairs[-1][1]), (seed, pairs[-1][0])
        (x, plain), (inner, plain_inner), first = pairs[-1], rng.choice(pairs), pairs[0][0]
        (composed,) = index.substitute([x], {first: inner % shape[0]})
        assert np.all(evaluated(composed, values) == np.take_along_axis(plain, plain_inner % shape[0], 0)), seed
        if (decided := x < inner).op == "constant":
            assert np.all((plain < plain_inner) == decided.attr), seed


def mutated(rng, items, alphabet, count):
    items = list(items)
    for _ in range(count):
        place = rng.randint(0, len(items))
        items[place : place + rng.randint(0, 1)] = rng.choices(alphabet, k=rng.randint(0, 1))
    return "".join(items)


def random_einsum(rng):
    sizes, terms, arrays = {label: rng.choice([1, 2, 2, 3, 3, 3]) for label in "ijkA"}, [], []
    for _ in range(rng.randint(1, 3)):
        term = rng.choices("ijkA", k=rng.randint(0, 3))
        shapes = [[sizes[label] if rng.random() < 0.95 else 1] for label in term]
        if rng.random() < 0.3:
            place = rng.randint(0, len(term))
            term.insert(place, "...")
            shapes.insert(place, rng.choice([[], [2], [1], [3, 2]]))
        terms.append("".join(term))
        shape = tuple(itertools.chain(*shapes))
        arrays.append(np.reshape(rng.choices(range(-3, 4), k=int(np.prod(shape))), shape).astype(np.int64))
    labels = [*sorted(set("".join(terms)) - {"."}), "..."]
    result = rng.choice(["", "->" + "".join(rng.sample(labels, rng.randint(0, len(labels))))])
    return mutated(rng, ",".join(terms) + result, [*"ijz,.->1 _\t", "...", "->"], rng.choice([0, 0, 1, 2])), arrays


def test_einsum_takes_what_numpy_takes_and_refuses_the_rest():
    taken = 0
    for seed in range(3000 * FACTOR):
        subscripts, arrays = random_einsum(random.Random(seed))
        tensors = [tc.asarray(array, device="reference") for array in arrays]
        try:
            expected = np.einsum(subscripts, *arrays)
        except ValueError:
            with pytest.raises(ValueError, match="einsum"):
                tc.einsum(subscripts, *tensors)
                print(seed, repr(subscripts), [array.shape for array in arrays])
        else:
            np.testing.assert_array_equal(tc.einsum(subscripts, *tensors).numpy(), expected, str(seed), strict=True)
            taken += 1
    assert taken > 1000 * FACTOR


INSTANCES = {
    "a.gset": "4 3\n1 2 1\n2 3 -1\n1 4 2.5\n",
    "a.sparse": "3 3\n1 1 -1\n1 2 2\n2 3 1e1\n",
    "a.qubo": "c a comment\np qubo 0 4 2 1\n0 0 -1\n3 3 2\n0 3 4\n",
    "a.mtx": "%%MatrixMarket matrix coordinate real symmetric\n% a comment\n3 3 2\n2 1 1.5\n3 2 -1\n",
    "b.mtx": "%%MatrixMarket matrix array integer general\n2 2\n0\n3\n3\n0\n",
}
_NUMERALS = "0 1 2 7 -1 1.5 -0 1e30 1e31 1e999 nan inf 1_0 0x1 99999999999999999999 1e-400 \u00b2 \u0663"
_KEYWORDS = "# % c p qubo %%MatrixMarket pattern array general complex"
WORDS = [*_NUMERALS.split(), *_KEYWORDS.split(), *" \n\r\t\0\f\ufeff\u2028"]


@pytest.mark.parametrize("name", INSTANCES)
def test_a_damaged_instance_is_read_or_refused_by_its_line(name, tmp_path):
    path, read = tmp_path / name, 0
    for seed in range(300 * FACTOR):
        rng = random.Random(seed)
        text = mutated(rng, re.findall(r"\S+|\s", INSTANCES[name]), WORDS, rng.randint(1, 3)).encode()
        path.write_bytes(text if seed % 8 else text[: rng.randrange(len(text))] + rng.randbytes(2))
        try:
            model = pbit.read(path, rng.choice([None, None, None, "gset", "biqmac", "qubo", "mtx"]))
        except ValueError as error:
            causes = r"line \d+: |it is not UTF-8 text|.* rescale the model|.* would round it away"
            assert re.match(f"cannot read .*: ({causes})", str(error)), (text, error)
        else:
            assert model.n >= 1 and np.isfinite(model.offset) and np.isfinite(model.h).all(), text
            read += 1
    assert read > 5 * FACTOR
