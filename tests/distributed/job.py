"""What each rank runs: it checks what it can by itself, and saves its results in a folder for comparison."""

import sys
from pathlib import Path

import numpy as np

import tensorc as tc
from tensorc import distributed, pbit

rng, results = np.random.default_rng(0), {}
rank, size = distributed.rank(), distributed.size()


def batches():
    x, w = rng.standard_normal((7, 300), np.float32), rng.standard_normal((300, 12), np.float32) / 16
    seen = []

    class Dataset:
        shape = x.shape

        def __getitem__(self, rows):
            seen.append(len(x[rows]))
            return x[rows]

    @tc.jit
    def layer(x, w):
        return {"y": x @ w, "sums": tc.sum(x, axis=1)}

    found = distributed.split(layer, (0, None))(Dataset(), w)
    assert seen[-1] == {1: [7], 2: [4, 3], 3: [3, 2, 2]}[size][rank] and sum(seen) <= seen[-1] + 1
    assert found["y"].device is distributed.device()
    np.testing.assert_allclose(found["y"], x @ w, atol=1e-5)
    np.testing.assert_allclose(found["sums"], x.sum(axis=1), atol=1e-4)
    few = distributed.split(layer, (0, None))(x[:2], w)
    np.testing.assert_array_equal(few["y"], found["y"].numpy()[:2])
    results.update(found)

    # Sums that lose their low bits, so that any other order shows.
    for parts in (1, 2, 5, 7):
        results[f"total in {parts}"] = distributed.total(lambda x: tc.sum(x, axis=0), parts=parts)(x)
        np.testing.assert_allclose(results[f"total in {parts}"], x.sum(axis=0), atol=1e-5)
    tree = ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + x[6])
    np.testing.assert_array_equal(results["total in 7"], tree)

    step = tc.jit(tc.value_and_grad(lambda w, x: tc.sum((x @ w) ** 2)))
    results["loss"], results["gradient"] = distributed.total(step, (None, 0))(w, x)
    np.testing.assert_allclose(results["loss"], np.sum((x @ w) ** 2), rtol=1e-5)
    np.testing.assert_allclose(results["gradient"], 2 * x.T @ (x @ w), atol=1e-4)

    results["mean"] = distributed.total(lambda x: tc.mean(x, axis=0))(x)
    np.testing.assert_allclose(results["mean"], x.mean(axis=0), atol=1e-6)

    own = np.arange(5)[distributed.share(5)]
    whole, ranks = distributed.gather([own, np.full((rank, 2), rank, np.float16)])
    assert whole.tolist() == [0, 1, 2, 3, 4] and ranks.tolist() == [[1, 1], [2, 2], [2, 2]][: [0, 1, 3][size - 1]]


def bk_core():
    a, b = rng.standard_normal((5, 40)), np.ones(39)
    results["green"] = distributed.split(tc.bk.green_diagonal, (0, None, None, None))(a, b, b, 0.5j)
    dense = np.linalg.inv(np.diag(a[4] - 0.5j) + np.diag(b, 1) + np.diag(b, -1))
    np.testing.assert_allclose(results["green"].numpy()[4], np.diag(dense), atol=1e-10)


def keep(name, run):
    results[f"{name} states"] = run.states
    if name != "million":
        results.update({f"{name} history of {field}": x for field, x in run.history._asdict().items()})


def samplers():
    """One rank calls pbit itself, so that is what the others are compared with."""
    spread = distributed.spread if size > 1 else lambda sampler: sampler
    J = np.triu(rng.standard_normal((12, 12)), 1)
    glass = pbit.Model(J + J.T)

    paused = spread(pbit.anneal)(glass, sweeps=20, stop=7, replicas=2, record=3, seed=1)
    keep("annealed", spread(pbit.resume)(glass, paused, sweeps=13))
    drawn = spread(pbit.anneal)(glass, sweeps=0, replicas=2)
    assert len(set(distributed.gather(np.array([drawn.seed])).tolist())) == 1

    ladder = spread(pbit.temper)(glass, [1.0, 1.5, 2.0, 3.0, 5.0], sweeps=21, record=4, seed=2)
    ladder = spread(pbit.resume)(glass, ladder, sweeps=10)
    keep("ladder", ladder)
    results["swap rates"] = ladder.swap_rates.numpy()
    assert results["swap rates"].min() > 0

    thin = pbit.Model.lattice((7, 129), rng.standard_normal((2, 7, 129)), h=rng.standard_normal((7, 129)))
    thin = spread(pbit.anneal)(thin, sweeps=9, schedule=(1, 4), clamp={0: 1, 900: -1}, record=2, seed=3)
    keep("thin", thin)
    results["thin best"] = thin.best_states.numpy()
    assert (thin.best_energies < thin.energies).all()
    own = pbit.Model(J + J.T, rng.standard_normal((3, 12)))
    keep(
        "own",
        spread(pbit.sample)(own, [1, 2, 3], sweeps=4, clamp={0: [1, -1, 1]}, record=2, seed=3, device="reference"),
    )
    keep("million", spread(pbit.sample)(pbit.Model.lattice((1000, 1024)), 2.0, sweeps=33, seed=4))


def errors_on_all_ranks_can_be_caught():
    try:
        distributed.split(lambda x: x[:, 9])(np.ones((1, 2)))
    except IndexError:
        results["after an error"] = distributed.gather(np.arange(4)[distributed.share(4)])


batches()
bk_core()
errors_on_all_ranks_can_be_caught()
with tc.options(batch_invariant=size == 1):
    samplers()
np.savez(Path(sys.argv[1]) / f"{rank} of {size}.npz", **{name: np.asarray(x) for name, x in results.items()})
