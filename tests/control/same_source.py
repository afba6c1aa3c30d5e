"""Runs one function under NumPy and under `tc.jit`, with only its module's `np` changed."""

import copy
import linecache
import types

import numpy as np

import tensorc as tc


def under_tensorc(function):
    """The function, and those of its module that it calls, as after `import tensorc as np`."""
    scope = function.__globals__ | {"np": tc}

    def moved(f):
        return types.FunctionType(f.__code__, scope, f.__name__, f.__defaults__, f.__closure__)

    scope |= {k: moved(f) for k, f in scope.items() if getattr(f, "__globals__", None) is function.__globals__}
    return moved(function)


def from_cell(source, name):
    """The variables of some source that, as a notebook's, lies in no file."""
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), scope := {})
    return scope


def _leaves(x):
    return [z for y in x for z in _leaves(y)] if isinstance(x, (tuple, list)) else [] if x is None else [np.asarray(x)]


def answer(function, args):
    """Its results and then its arguments, or else the type of its error."""
    args = copy.deepcopy(args)
    try:
        return _leaves([function(*args), args])
    except (IndexError, ValueError, ZeroDivisionError, NameError, AssertionError) as error:
        return type(error)


def assert_same(function, *calls, jitted=None, rtol=1e-10):
    """Each call is a tuple of arguments."""
    jitted = jitted or tc.jit(under_tensorc(function))
    for args in calls:
        expected, found = answer(function, args), answer(jitted, args)
        if isinstance(expected, type) or isinstance(found, type):
            assert found is expected
            continue
        assert len(found) == len(expected)
        for x, y in zip(found, expected):
            np.testing.assert_allclose(x, y, rtol=rtol if y.dtype.itemsize > 4 else 1e-4, atol=1e-12, strict=True)


def loop_notes(function, *args):
    """What `explain` says of each loop, without its place."""
    lines = tc.compile(under_tensorc(function), *args, target="c").explain().splitlines()
    return [line.partition(" is ")[2] for line in lines if line.lstrip().startswith("loop ") and " is " in line]
