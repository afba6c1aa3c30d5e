"""Seeded random programs of loops, branches, views and writes, as source. Their numbers are whole, and so exact."""

import random

import numpy as np

VECTORS, SCALARS = ("a", "b"), ("s", "t", "u")
HEAD = """\
def helper(v, q):
    if q < 0:
        return v.sum()
    for z in range(len(v)):
        if v[z] == q:
            return v[z] + z
    return q * v[:1].sum()


def program(a, b, m, n):
    s, t, u = 0, 1, a[0]
"""


def arguments(seed):
    rng = np.random.default_rng(seed)
    return [*rng.integers(-6, 7, (2, 7)).copy(), rng.integers(-6, 7, (7, 7)), int(rng.integers(5, 8))]


def source(seed):
    writer = _Writer(random.Random(seed))
    writer.loop(1, 3)
    writer.block(1, 2, False)
    return HEAD + "\n".join(writer.lines) + "\n    return s + a[0], t + a[0], u + a[0]\n"


class _Writer:
    def __init__(self, rng):
        self.rng, self.lines, self.counters, self.names = rng, [], [], 0

    def pick(self, *choices):
        found = self.rng.choice(choices)
        return found() if callable(found) else found

    def add(self, indent, text):
        self.lines.append("    " * indent + text)

    def fresh(self, letter):
        self.names += 1
        return f"{letter}{self.names}"

    def index(self):
        i = self.pick(*self.counters, *self.counters, "2")
        near = [f"{i} - 1", f"6 - {i}", f"-{i}", f"({i} + 1) % 7", f"{i} // 2", f"min({i} + 1, 6)"]
        return self.pick(i, i, i, i, i, *near, lambda: f"{self.pick(*VECTORS)}[{i}] % 7", "0", "-1")

    def part(self):
        i, j = self.index(), self.index()
        return self.pick(f":{i}", f":{i}", f"{i}:", f"{i} + 1:", f"{i}:{j}", f"{i}::2", f"{i}::-1", "1:-1", ":")

    def row(self):
        return self.pick(*VECTORS, lambda: f"m[{self.index()}]", lambda: f"m[:, {self.index()}]")

    def element(self):
        return self.pick(lambda: f"{self.pick(*VECTORS)}[{self.index()}]", lambda: f"m[{self.index()}, {self.index()}]")

    def number(self, depth=2):
        if not depth:
            return self.pick(self.element, self.element, *SCALARS, *self.counters, "3")
        x, y, row, part = self.number(depth - 1), self.number(0), self.row(), self.part()
        return self.pick(
            *(x, x, f"({x} + {y})", f"({x} + {y})", f"({x} - {y})", f"({x} * {y} % 11)", f"max({x}, {y})", f"abs({x})"),
            *(f"{row}[{part}].sum()", f"({row}[{part}] @ {self.row()}[{part}] % 13)", f"len({row}[{part}])"),
            lambda: f"({x} if {self.test(0)} else {y})",
            lambda: self.pick(
                f"{row}[{row} > {y}].sum()", f"helper({row}, a[0] + {y})", f"int({x})", f"{row}.argmax()"
            ),
        )

    def test(self, depth=1):
        plain = f"{self.number(depth)} {self.pick('<', '>', '==', '!=', '>=')} {self.number(0)}"
        if not depth:
            return plain
        return self.pick(plain, plain, f"not {plain}", lambda: f"{plain} {self.pick('and', 'or')} {self.test(0)}")

    def simple(self, indent):
        row, other, part, x, name = self.row(), self.row(), self.part(), self.number(), self.pick(*SCALARS)
        sign, view = self.pick("=", "=", "+=", "-="), self.fresh("v")
        for line in self.pick(
            *([f"{self.element()} {sign} {x} % 19"] for _ in range(5)),
            *([f"{name} {sign} {x} % 23"], [f"{name} += {x} % 5"], [f"{name} = max({name}, {x})"]),
            [f"{row}[{part}] {sign} {x} % 7"],
            [f"{row}[{part}] {sign} ({other}[{part}] + {x}) % 9"],
            [f"{row}[{part}] {sign} {other}[{part}][::-1] % 5"],
            [f"{view} = {row}[{part}]", f"{other}[{self.index()}] += 1", f"{view} += {x} % 3"],
            [f"{view} = {row} > {self.number(0)}", f"{other}[{view}] = ({other}[{view}] + {row}[{view}]) % 7"],
            [f"m[{part}, {self.part()}] {sign} {x} % 3"],
            lambda: self.pick(["a, b = b, a"], [f"a = (a + {other}) % 17"], [f"b = {row}.copy()"], ["m = m.T.copy()"]),
        ):
            self.add(indent, line)

    def block(self, indent, depth, in_loop):
        for _ in range(self.pick(1, 1, 2, 3)):
            kind = self.pick("simple", "simple", "simple", "loop", "branch") if depth else "simple"
            if kind == "simple":
                self.simple(indent)
            elif kind == "loop":
                self.loop(indent, depth)
            else:
                self.branch(indent, depth, in_loop)

    def branch(self, indent, depth, in_loop):
        self.add(indent, f"if {self.test()}:")
        self.block(indent + 1, depth - 1, in_loop)
        if self.rng.random() < 0.4:
            self.add(indent + 1, self.pick(*["break", "continue"] * 2 * in_loop, "return a[1], a[2], b[3]"))
        if self.rng.random() < 0.4:
            self.add(indent, self.pick("else:", lambda: f"elif {self.test(0)}:"))
            self.block(indent + 1, depth - 1, in_loop)

    def loop(self, indent, depth):
        i, outer = self.fresh("i"), self.pick(*self.counters, "n")
        ranges = ("7", "7", "1, 7", "n", outer, f"{outer} + 1, 7", "6, -1, -1", "0, n, 2", "a[1] % 7")
        head = self.pick(
            *(f"for {i} in range({x}):" for x in ranges),
            f"for {i} in reversed(range({outer})):",
            f"for {i}, u in enumerate({self.row()}):",
            f"for {i}, (t, u) in enumerate(zip(a[{self.part()}], b)):",
            "while",
        )
        if head == "while":
            self.add(indent, f"{i} = -1")
            self.add(indent, f"while {i} < 6 and {self.test(0)}:")
            self.add(indent + 1, f"{i} += 1")
        else:
            self.add(indent, head)
        self.counters.append(i)
        self.block(indent + 1, depth - 1, True)
        self.counters.pop()
