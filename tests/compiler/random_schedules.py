"""A pass that gives each kernel a random one of the schedules that the verifier accepts."""

import contextlib
import random

import tensorc as tc
from tensorc import registry
from tensorc.ir.legality import verify_launch, verify_schedule

COUNTS = (1, 1, 2, 2, 3, 4, 4, 5, 6, 8, 16)
POWERS = (1, 2, 4, 8, 16)
SIDES = (1, 2, 3, 4, 8, 12, 16, 24, 32, 48, 64, 100)


class RandomSchedules(tc.Suggester):
    name = "random schedules"
    subjects = (tc.Kernel,)

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def suggest(self, kernel, target):
        """A walk from the schedule so far, or from the plainest, by the steps that are legal."""
        kernel = self.pick([kernel, kernel.scheduled(**vars(tc.Schedule()))])
        for _ in range(self.pick([4, 12, 40])):
            changes = {}
            for _ in range(self.pick([1, 1, 2, 3])):
                changes |= self.step(kernel, target.capabilities)
            with contextlib.suppress(tc.VerificationError):
                verify_schedule(changed := kernel.scheduled(**changes), target)
                kernel = changed
        print(kernel.name, repr(kernel.schedule))
        with contextlib.suppress(tc.VerificationError):
            verify_launch(kernel, registry.renderer(target.renderer).render(kernel, target), target)
            yield tc.Suggestion("at random", lambda: kernel, speedup=1e30)

    def step(self, kernel, device):
        pick, team = self.pick, self.pick([*POWERS, 32, 64, 128])
        steps = [
            {pick(["across", "staged", "packed", "joined", "chained"]): pick([False, True])},
            {pick(["across", "staged", "packed", "joined"]): pick([False, True])},
            {"lanes": pick(POWERS)},
            {"unroll": pick(COUNTS)},
            {pick(["pipeline", "cluster"]): pick([1, 2, 3])},
            {"grain": pick([0, 1, 3, 16, 100, 1000])},
            {"order": self.random.sample(range(len(kernel.axes)), len(kernel.axes))},
            {"tile": pick([(), (pick(SIDES), pick(SIDES))])},
        ]
        if device.gpu:
            steps += [{"row_threads": team, "threads": team * pick(COUNTS)}, {"row_threads": team, "threads": team}]
            steps += [{"threads": pick([*SIDES, 128, 256])}]
        if kernel.dots:
            steps += [self.product_tile(device)] * 3
            return pick(steps)
        steps += [{"registers": (pick(COUNTS[:8]), pick(COUNTS[:5]))}]
        if device.gpu:
            lanes, unroll, down, across = pick(POWERS), pick(COUNTS), pick(COUNTS), pick(COUNTS)
            tile = down * unroll, across * lanes
            steps += [{"tile": tile, "lanes": lanes, "unroll": unroll, "threads": down * across}]
        return pick(steps)

    def product_tile(self, device):
        pick, lanes, teams = self.pick, self.pick(POWERS[: 3 if device.gpu else 5]), self.pick([1, 1, 2, 4, 8])
        rows, columns = pick([1, 2, 3, 5]) * (lanes if device.gpu else 1), pick([1, 2, 3]) * lanes
        down, across, depth = pick(COUNTS), pick(COUNTS), pick(COUNTS) * pick(POWERS)
        threads = {"threads": down * across * teams, "row_threads": teams} if device.gpu else {}
        shape = {"tile": (down * rows, across * columns, depth), "registers": (rows, columns), "lanes": lanes}
        return shape | threads | {"staged": pick([False, True, True]), "instruction": "fma"}


def scheduled_at_random(seed):
    return tc.options(suggesters=[RandomSchedules(seed)])
