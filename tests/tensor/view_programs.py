"""Random programs of views and writes, as source that runs on NumPy and on tensorc."""

import math
import random

import numpy as np


def _slice(rng, size):
    low, high = sorted(rng.choices(range(size + 1), k=2))
    low, high = (0, size) if low == high else (low, high)
    step = rng.choice([1, 1, 1, 2, 3, -1, -2])
    return f"{low}:{high}:{step}" if step > 0 else f"{high - 1}:{low - 1 if low else ''}:{step}"


def _key(rng, x, counter):
    parts = []
    for size in x.shape[: rng.randint(1, x.ndim)]:
        parts += ["None"] * (rng.random() < 0.1)
        place = f"{counter} % {size}" if counter and rng.random() < 0.5 else str(rng.randrange(-size, size))
        parts.append(place if rng.random() < 0.3 else _slice(rng, size))
    return ", ".join(parts)


def _shape(rng, size):
    shape = []
    while size > 1 and len(shape) < 2:
        shape.append(rng.choice([n for n in range(1, size + 1) if size % n == 0]))
        size //= shape[-1]
    return (*shape, size)


def _view(rng, name, x, counter):
    axis = rng.randrange(x.ndim)
    choices = [
        *[f"{name}[{_key(rng, x, counter)}]"] * 5,
        *[f"{name}.reshape({_shape(rng, x.size)})"] * 3,
        f"{name}.transpose({rng.sample(range(x.ndim), x.ndim)})",
        f"{name}.T",
        f"{name}.ravel()",
        f"{name}.flatten()",
        f"xp.flip({name}, {axis})",
        f"xp.expand_dims({name}, {axis})",
        f"xp.array_split({name}, {min(2, x.shape[axis])}, {axis})[0]",
        f"list({name})[-1]",
        f"xp.broadcast_to({name}, {(2, *x.shape)})",
        f"xp.ascontiguousarray({name} + 1)",
        f"{name}.copy()",
        f"{name}.real",
        f"{name}.imag" if x.dtype.kind == "c" else f"{name}.squeeze()",
        f"{name}.diagonal()" if x.ndim > 1 else f"{name}[None]",
    ]
    return rng.choice(choices)


def _write(rng, name, x, names, counter):
    other = rng.choice(list(names))
    value = f"{other}.real.ravel()[{rng.randrange(names[other].size)}]"
    rows = rng.sample(range(len(x)), min(2, len(x)))
    choices = [
        *[f"{name}[{_key(rng, x, counter)}] = {rng.randrange(9)}"] * 2,
        *[f"{name}[{_key(rng, x, counter)}] += {value}"] * 2,
        f"{name} -= {value}",
        f"{name}[...] = xp.flip({name})",
        f"{name}[1:] = {name}[:-1]",
        f"{name}[{rows}] = {value}",
        f"{name}[{name}.real > {rng.randrange(20)}] = {rng.randrange(9)}",
        f"xp.subtract(1, {name}, out={name})",
        f"{name}.flat[{rng.randrange(x.size)}] = {value}",
    ]
    return rng.choice(choices)


def program(seed, shape, dtype, length=14, counter=None):
    """The source of `run(xp, v0, i)`, which returns every variable, and NumPy's starting value."""
    rng = random.Random(seed)
    start = (np.arange(math.prod(shape)) % 31).reshape(shape).astype(dtype) * (1 + 2j if dtype == "complex64" else 1)
    scope, names, lines = {"xp": np, "i": 1}, {"v0": start.copy()}, []
    while len(lines) < length:
        name = rng.choice(list(names))
        if rng.random() < 0.5:
            line = _view(rng, name, names[name], counter)
            made = eval(line, scope | names)
            if made.ndim and made.size and made.ndim < 5:
                lines.append(f"v{len(names)} = {line}")
                names[f"v{len(names)}"] = made
        elif names[name].flags.writeable:
            lines.append(_write(rng, name, names[name], names, counter))
            exec(lines[-1], scope | names)
    return "\n    ".join(["def run(xp, v0, i):", *lines, f"return [{', '.join(names)}]"]), start


def compiled(source):
    exec(source, scope := {})
    return scope["run"]
