"""Runs products for AMX, in a process that has amx_model.c loaded, and prints what came of each as JSON."""

import ctypes
import hashlib
import json
import sys

import numpy as np

import tensorc as tc
from tensorc.registry import target


def matrix(*shape, scale=1.0):
    values = np.random.default_rng(shape).standard_normal(shape, np.float32)
    return tc.asarray(values * np.float32(scale), dtype=tc.bfloat16)


def integers(*shape):
    return tc.asarray(np.random.default_rng(shape).integers(-128, 128, shape, np.int8))


def exact(x):
    return x.numpy().astype(np.float64)


def product(a, b, epilogue=lambda xp, total: total):
    """A result in float32, its value in float64, and the scale of its rounding errors."""
    is_float = a.dtype is not tc.int8
    result = epilogue(tc, tc.matmul(a, b, dtype=tc.float32 if is_float else tc.int32))
    instruction = tc.compile(result).kernels[-1].schedule.instruction
    found, a, b = exact(result), exact(a), exact(b)
    return instruction, found, epilogue(np, a @ b), np.abs(a) @ np.abs(b) if is_float else 1e-9


def with_infinities():
    a, b = np.ones((2, 70, 70), np.float32)
    a[69, 69] = b[69, 69] = np.inf
    return product(*(tc.asarray(x, dtype=tc.bfloat16) for x in (a, b)))


def with_one_subnormal_in_the_first_slab():
    a, b = np.zeros((40, 600), np.float32), np.ones((600, 50), np.float32)
    a[39, 3] = -(2.0**-130)
    return product(*(tc.asarray(x, dtype=tc.bfloat16) for x in (a, b)))


PROGRAMS = {
    "ragged": lambda: product(matrix(67, 131), matrix(131, 45)),
    "several slabs and tasks": lambda: product(matrix(33, 1061), matrix(1061, 273)),
    "transposed": lambda: product(matrix(2, 547, 37).mT, matrix(53, 547).T),
    "computed operands and an epilogue": lambda: product(
        matrix(3, 70, 99) + 1, matrix(3, 170, 121)[:, 100:1:-1, ::2], lambda xp, x: xp.tanh(xp.astype(x, xp.float64))
    ),
    "int8": lambda: product(integers(35, 581), integers(581, 45)),
    "int8, transposed": lambda: product(integers(211, 37).T, integers(53, 211).T),
    "infinities": with_infinities,
    "a subnormal operand": with_one_subnormal_in_the_first_slab,
    "subnormal sums": lambda: product(matrix(67, 131, scale=2.0**-65), matrix(131, 45, scale=2.0**-65)),
}


def report(program):
    model = ctypes.CDLL(None)
    products = ctypes.c_long.in_dll(model, "amx_model_products")
    products.value = 0
    instruction, found, expected, scale = program()
    with np.errstate(invalid="ignore"):
        errors = np.where(found == expected, 0, np.abs(found - expected) / scale)
    return {
        "instruction": instruction,
        "error": errors.max(),
        "bits": hashlib.sha256(found.tobytes()).hexdigest(),
        "modelled": products.value if ctypes.c_int.in_dll(model, "amx_model_is_active").value else None,
    }


if __name__ == "__main__":
    matrix(1).device.target = target(sys.argv[1])
    print(json.dumps({name: report(PROGRAMS[name]) for name in sys.argv[2:] or PROGRAMS}))
