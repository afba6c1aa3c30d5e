"""Small simulations as a NumPy user writes them. Each must give NumPy's answer with `np` standing for tensorc."""

import numpy as np
import scipy.sparse


def predators(y, p):
    return np.array([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])


def adaptive_runge_kutta(end=0.5, tolerance=1e-4):
    y, p, t, h = np.array([1.0, 1.0]), np.array([1.5, 1.0, 1.0, 3.0]), 0.0, 0.01
    while t < end:
        h = min(h, end - t)
        k1 = predators(y, p)
        k2 = predators(y + h / 2 * k1, p)
        k3 = predators(y + 0.75 * h * k2, p)
        z = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        error = np.max(np.abs(h * (-5 * k1 / 72 + k2 / 12 + k3 / 9 - predators(z, p) / 8))) / tolerance
        if error <= 1:
            t += h
            y = z
        h *= min(5, max(0.2, 0.9 * error ** (-1 / 3)))
    return y


def conjugate_gradients(n=6):
    line = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(n, n))
    matrix, r = scipy.sparse.kronsum(line, line).tocsr(), np.ones(n * n)
    x, p, squares, steps = np.zeros_like(r), r.copy(), r @ r, 0
    for _ in range(5000):
        product = matrix @ p
        length = squares / (p @ product)
        x += length * p
        r -= length * product
        new = r @ r
        if np.sqrt(new) < 1e-8:
            break
        p *= new / squares
        p += r
        squares, steps = new, steps + 1
    return x, steps


def smooth(u, f, h):
    for i, j in ((1, 1), (2, 2), (1, 2), (2, 1)):
        rows = u[i - 1 : -2 : 2, j:-1:2] + u[i + 1 :: 2, j:-1:2]
        columns = u[i:-1:2, j - 1 : -2 : 2] + u[i:-1:2, j + 1 :: 2]
        u[i:-1:2, j:-1:2] = 0.25 * (rows + columns + h * h * f[i:-1:2, j:-1:2])


def v_cycle(u, f, h):
    smooth(u, f, h)
    if len(u) > 3:
        r, fine = np.zeros_like(u), np.zeros_like(u)
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        r[1:-1, 1:-1] = f[1:-1, 1:-1] + (around - 4 * u[1:-1, 1:-1]) / h**2
        fine[::2, ::2] = coarse = v_cycle(np.zeros_like(r[::2, ::2]), r[::2, ::2] / 2, 2 * h)
        fine[1::2, ::2] = (coarse[1:] + coarse[:-1]) / 2
        fine[:, 1::2] = (fine[:, 2::2] + fine[:, :-1:2]) / 2
        u += fine
        smooth(u, f, h)
    return u


def multigrid(n=9):
    x = np.linspace(0, 1, n)
    return v_cycle(np.zeros((n, n)), np.sin(3 * np.pi * x)[:, None] * np.sin(np.pi * x), 1 / (n - 1))


def wall(q, sx, sy):
    q[0, :], q[-1, :] = sx * q[1, :], sx * q[-2, :]
    q[:, 0], q[:, -1] = sy * q[:, 1], sy * q[:, -2]


def shallow_water(n=8, g=9.81):
    x, u = np.linspace(0, 1, n + 2), np.zeros((3, n + 2, n + 2))
    u[0] = 1 + 0.5 * np.exp(-100 * ((x[:, None] - 0.3) ** 2 + (x - 0.4) ** 2))
    for _ in range(20):
        wall(u[0], 1, 1)
        wall(u[1], -1, 1)
        wall(u[2], 1, -1)
        h, hu, hv = u
        down = np.stack([hu, hu * hu / h + g * h * h / 2, hu * hv / h])
        across = np.stack([hv, hu * hv / h, hv * hv / h + g * h * h / 2])
        mean = (u[:, 2:, 1:-1] + u[:, :-2, 1:-1] + u[:, 1:-1, 2:] + u[:, 1:-1, :-2]) / 4
        flux = down[:, 2:, 1:-1] - down[:, :-2, 1:-1] + across[:, 1:-1, 2:] - across[:, 1:-1, :-2]
        u[:, 1:-1, 1:-1] = mean - 0.05 * flux
    return u


def gaussian_process(n=8):
    x, (length, scale, noise) = np.linspace(0, 10, n), np.exp(np.array([0.0, 0.0, -2.0]))
    kernel = scale**2 * np.exp(-0.5 * (x[:, None] - x) ** 2 / length**2)
    kernel[np.diag_indices_from(kernel)] += noise**2
    low = np.linalg.cholesky(kernel)
    a = np.linalg.solve(low, np.sin(x))
    return 0.5 * a @ a + np.log(np.diag(low)).sum()


def kalman(q=0.1, r=0.5, tracks=3):
    ys = np.random.default_rng(0).standard_normal((20, tracks, 2)).cumsum(0)
    move, observe = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)
    mean, spread, likelihood = np.zeros((tracks, 4, 1)), np.tile(np.eye(4), (tracks, 1, 1)), 0.0
    for y in ys:
        mean, spread = move @ mean, move @ spread @ move.T + q * np.eye(4)
        surprise, s = y[..., None] - observe @ mean, observe @ spread @ observe.T + r * np.eye(2)
        inverse = np.linalg.inv(s)
        gain = spread @ observe.T @ inverse
        mean += gain @ surprise
        spread -= gain @ observe @ spread
        likelihood -= 0.5 * ((surprise.mT @ inverse @ surprise).sum() + np.linalg.slogdet(s)[1].sum())
    return likelihood


def split_step(n=8, side=10.0, dt=0.01):
    x, k = np.linspace(-side / 2, side / 2, n, endpoint=False), 2 * np.pi * np.fft.fftfreq(n, side / n)
    across, down = np.meshgrid(x, x, indexing="ij")
    kinetic, trap = np.exp(-0.5j * dt * (k[:, None] ** 2 + k**2)), 0.5 * (across**2 + down**2)
    psi = np.exp(-((across - 1) ** 2 + down**2) / 2).astype(complex)
    psi /= np.linalg.norm(psi) * side / n
    for _ in range(5):
        psi *= np.exp(-1j * dt * (trap + np.abs(psi) ** 2))
        psi = np.fft.ifft2(kinetic * np.fft.fft2(psi))
    return psi


PROGRAMS = [adaptive_runge_kutta, conjugate_gradients, multigrid, shallow_water, gaussian_process, kalman, split_step]
