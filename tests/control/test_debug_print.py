"""`debug_print`, against what `print` would have shown."""

import numpy as np
import pytest

import tensorc as tc


def test_a_compiled_loop_prints_in_every_call(device, capsys):
    @tc.jit
    def watched(x):
        for i in range(10_000):
            if i % 4000 == 0:
                tc.debug_print("{name} {}: {} {:.1f}", i, x[: i % 3], x[1] * 1j, name="round")

    for start in (0, 1):
        watched(x := np.arange(start, 4, dtype=np.float32))
        expected = [f"round {i}: {x[: i % 3]} {x[1] * 1j:.1f}" for i in (0, 4000, 8000)]
        assert capsys.readouterr().out.splitlines() == expected


def test_lines_keep_their_order_through_transformations(capsys):
    def shown(x):
        tc.debug_print("{}", x)
        return x * x

    def everything(x):
        total = tc.fori_loop(0, 2, lambda i, total: total + shown(x + i).sum(), x[0])
        tc.vmap(shown)(x[:2] > 0)
        return tc.grad(shown)(total)

    x = np.arange(40.0)  # more than a first log has room for
    expected = f"{x}\n{x + 1}\nFalse\nTrue\n{(x**2).sum() + ((x + 1) ** 2).sum()}\n"
    with tc.options(device="reference"):
        for function in (everything, tc.jit(everything)):
            function(tc.asarray(x))
            assert capsys.readouterr().out == expected


def test_a_full_log_grows_and_nothing_is_done_twice(capsys):
    @tc.jit
    def count(x):
        for i in range(30_000):
            x[i % 2] += 1
            tc.debug_print("{}", i)

    count(x := np.zeros(2))
    assert x.tolist() == [15_000, 15_000]
    assert capsys.readouterr().out.split() == list(map(str, range(30_000)))


def test_it_prints_before_an_error(capsys):
    @tc.jit
    def past_the_end(x, i):
        tc.debug_print("reading {}", i)
        while x[i] >= 0:
            i += 1

    with tc.options(device="reference"):
        with pytest.raises(IndexError):
            past_the_end(np.ones(3), np.int64(1))
        assert capsys.readouterr().out == "reading 1\n"
        with pytest.raises(KeyError, match="missing"):
            tc.jit(lambda x: tc.debug_print("{missing}", x))(np.ones(3))
