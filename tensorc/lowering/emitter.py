"""Writes a kernel's expressions as statements, given the values that the loops around them bind.

An expression is computed once in a block and its inner ones. It gets a name if it is used again or grows long.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence

from ..ir import index
from ..ir.dtypes import INDEX, DType, bool_, float32, int32, int64
from ..ir.nest import SMALL, Array, Combiner, JammedDots, Kernel, Store, Sweep, results
from ..ir.scalar import FALSE, TRUE, Expr, Role, constant, make, raw, rebuild, select, variable
from ..ir.statements import BLOCK, SHORT_STEPS, Declare, Jump, Procedure, Scope, Statement, first, permute
from ..ir.walk import walk
from .builder import Builder
from .promotion import own_limit
from .sizes import Sizes, pieces, size_of
from .unrolling import BLOCK_BUDGET, TASK_BUDGET, within_budget

_LONGEST = 5
"""Operands in one expression, past which it is named."""
_EXACT_DIVIDEND = 1 << 19
"""Below it, a float32 division that is within 3 ulp gives the whole quotient."""
_BRIEF = 1 << 10
"""Elements so few that unrolling their serial reductions saves less than a launch costs."""
_UNROLLED_TERMS = 8
_LITERAL_IN_A_TILE = 1 << 24
"""A chain is written for its tile, and its many offsets would crowd the registers as arguments."""
_ROLES = {"add": "sum", "subtract": "difference", "multiply": "product", "divide": "ratio", "select": "chosen"}
_ROLES |= {"bitcast": "bits", "cast": "converted", "negative": "negated", "abs": "magnitude", "smaller": "first"}


class Emitter(Builder):
    def __init__(self, kernel: Kernel | None = None, lanes: int = 1) -> None:
        taken = [array.name for array in kernel.arrays] if kernel else []
        super().__init__(taken, variable("lane", INDEX, lanes) if lanes > 1 else None)
        self.kernel = kernel
        self.sizes = Sizes(_loop_variables(kernel) if kernel else ())
        self.extent = self.sizes.extent
        self.known: dict[Expr, Expr] = {x: x for x in kernel.scalars} if kernel else {}
        """What stands for each of the kernel's expressions here."""
        self.task = BLOCK
        """Which of the kernel's blocks or tasks this is."""
        self.seats: int | None = None
        """The threads of the launch, where the kernel is only a part of it."""
        self.checking = TRUE
        """The lanes in which an index out of range counts."""
        self.exchanges: dict[tuple[DType, int], Array] = {}
        """Shared memory through which threads swap values, free again after each use."""
        self.side_exit: str | None = None
        """Where to go on if something holds that seldom does. What is written here may then take it to be false."""
        self.scratch_bytes = 0
        self._workspaces: list[Array] = []
        self._guards: dict[Expr, Expr] = {}
        self._vector: tuple[Expr, Expr] | None = None
        self._true: set[Expr] = set()
        """The masks that the loops around make sure of."""
        self._literal_in_calls = _LITERAL_IN_A_TILE if kernel and kernel.is_chain else SMALL
        self._lengths: dict[Expr, int] = {}
        self._in_runs = _places_in_runs(kernel) if kernel and not kernel.repeat else {}

    @contextlib.contextmanager
    def block(self) -> Iterator[list[Statement]]:
        with super().block() as statements, self.assuming():
            yield statements

    @contextlib.contextmanager
    def assuming(self) -> Iterator[None]:
        """Forget afterwards what is bound and computed inside."""
        outer = self.known, self._guards, self._vector
        self.known, self._guards = dict(self.known), dict(self._guards)
        yield
        self.known, self._guards, self._vector = outer

    @contextlib.contextmanager
    def within(self, kernel: Kernel, lanes: int = 1) -> Iterator[None]:
        """Write a kernel that a loop calls. It has lanes of its own if it is given several."""
        outer = self.kernel, self.lane, self.task, self.sizes.literal_up_to
        self.kernel, self.task, self.sizes.literal_up_to = kernel, index.ZERO, self._literal_in_calls
        self.lane = variable("lane", INDEX, lanes) if lanes > 1 else self.lane
        self.sizes.meet(_loop_variables(kernel))
        with self.block() as body:
            yield
        self.add(Scope(kernel.name, tuple(body), self.lane))
        self.kernel, self.lane, self.task, self.sizes.literal_up_to = outer

    def bind(self, var: Expr, value: Expr, guard: Expr = TRUE) -> None:
        """Give a variable its value. Where `guard` is false that is out of range, and must not reach memory."""
        if var in self.known:
            self.known = {x: known for x, known in self.known.items() if var not in x.free}
            self._vector = None if self._vector and self._vector[0] is var else self._vector
        self.known[var], self._guards[var] = value, guard

    def bind_lanes(self, var: Expr, start: Expr, stop: Expr | None = None) -> Expr:
        """Spread `var` over the SIMD lanes from `start`, a multiple of their number. Returns which are below `stop`."""
        if self.lane is None:
            self.bind(var, start)
            return TRUE
        guard = TRUE if stop is None else self.let("inside", self.lane < stop - start)
        self.bind(var, start + self.lane, guard)
        self._vector = var, variable("#start", INDEX, index.extent(var))
        self.bind(self._vector[1], start)
        return guard

    def bind_flat(self, variables: Sequence[Expr], flat: Expr) -> None:
        """Bind `variables` to the index at a row-major position."""
        for place, var in reversed(list(enumerate(variables))):
            self.bind(var, self.let(var.attr[0], flat % self.extent(var) if place else flat))
            flat = flat // self.extent(var) if place else flat

    @contextlib.contextmanager
    def shortened(self, var: Expr, stop: Expr, is_exact: bool = True, sweep: Sweep | None = None) -> Iterator[Expr]:
        """`stop`, or the true length of `var` if that is less and is known by now. Of lanes, the longest counts.

        Unless the loops in this block may run past it, its mask is not computed there.
        """
        limit = self.kernel.limits.get(var) if self.kernel else None
        limit = limit or (own_limit(self.kernel, sweep) if self.kernel and sweep else None)
        if limit is None or not all(x in self.known for x in limit.length.free):
            yield stop
            return
        length = self.let("length", self.value(limit.length), numbered=True)
        if limit.stride > 1:
            stride = self.sizes.number("stride", limit.stride).cast(int64)
            length = self.let("length", raw("quotient", (length + stride - 1, stride), int64), numbered=True)
        inside = select(length < stop.cast(int64), select(length < 0, 0, length).cast(INDEX), stop)
        is_exact &= not self.varies(inside)
        outer, self._true = self._true, self._true | {limit.mask} if is_exact else self._true
        yield self.copy(f"{var.attr[0]}_stop", self._greatest(inside))
        self._true = outer

    def _greatest(self, value: Expr) -> Expr:
        """Of all lanes."""
        if self.lane is None or not self.varies(value):
            return value
        lanes, value = index.extent(self.lane), self.let("longest", value.cast(int64), numbered=True)
        for bit in (1 << n for n in range(lanes.bit_length() - 1)):
            other = self.let("other", permute(value, f"swap{bit}", (n ^ bit for n in range(lanes))), numbered=True)
            value = self.let("longest", select(value < other, other, value), numbered=True)
        return self.let("longest", first(value), numbered=True).cast(INDEX)

    def count(self, variables: Sequence[Expr], role: str) -> Expr:
        """How many values `variables` take together."""
        if len(variables) < 2:
            return self.extent(variables[0]) if variables else index.literal(1)
        return self.size(role, size_of(*variables))

    @property
    def serves_any_length(self) -> bool:
        """Whether to write the code that long and ragged rows need, even for one that does not."""
        return self.kernel is not None and self.kernel.is_small and self.sizes.literal_up_to == 1

    def size(self, role: str, value: int) -> Expr:
        """An argument of its own, except for a small number within a loop."""
        return index.literal(value) if 1 < self.sizes.literal_up_to >= value else self.sizes.new(role, value)

    def array(
        self, role: str, dtype: DType, size: int, space: str = "private", lanes: int = 1, zeroed: bool = False
    ) -> Array:
        # Within a GPU's loop, an element that a step may leave unwritten would keep its register through all steps.
        in_loop = self.task is not BLOCK and self.kernel is not None and self.kernel.schedule.threads > 1
        return super().array(role, dtype, size, space, lanes, zeroed or (in_loop and space == "private"))

    def scratch(self, role: str, dtype: DType, size: int) -> Array:
        """Declare an array in the scratch of a CPU thread or a GPU block. Its size is no part of the source."""
        array = Array(self.name(role), dtype, size, "scratch", written=True)
        offset = self.sizes.new(f"{array.name}_offset", self.scratch_bytes) if self.scratch_bytes else index.ZERO
        self.add(Declare(array, offset))
        self.scratch_bytes += pieces(size * dtype.itemsize, 64) * 64
        return array

    def workspace(self, role: str, dtype: DType, size: int, space: str = "global") -> Array:
        """Ask for device memory of the kernel's own, as one more argument."""
        self._workspaces.append(Array(self.lasting_name(role), dtype, size, space, written=True))
        return self._workspaces[-1]

    def value(self, x: Expr) -> Expr:
        return self.values([x])[0]

    def values(self, exprs: Sequence[Expr]) -> tuple[Expr, ...]:
        fresh = [x for x in walk(exprs, stop=lambda x: x in self.known or x.op == "pick") if x not in self.known]
        uses = collections.Counter([*dict.fromkeys(exprs), *(arg for x in fresh for arg in x.args)])
        for x in fresh:
            if x not in self.known and x.op != "constant":
                self.known[x] = self._tidy(x, self._translate(x), uses[x], is_root=x in exprs)
        return tuple(self._known(x) for x in exprs)

    def read(self, x: Expr) -> Expr:
        """A load or a position, with no name of its own."""
        self.values(x.args)
        return self._translate(x)

    def in_first_lane(self, at: Expr) -> Expr:
        """A position, where the lanes start."""
        assert self._vector is not None
        var, start = self._vector
        return self.value(*index.substitute([at], {var: start}))

    def hoist(self, exprs: Iterable[Expr]) -> None:
        """Compute now the parts of `exprs` that the loops to come will not change."""

        def is_ready(x: Expr) -> bool:
            return x.op != "fold" and all(var in self.known for var in x.free)

        found = [x for x in walk(exprs, stop=is_ready) if x.args and is_ready(x)]
        ready = [x for x in found if x.dtype is not INDEX]
        ready += [x for x in walk(found, stop=lambda x: x.dtype is not INDEX) if x.op == "smaller"]
        for x, value in zip(ready, self.values(ready)):
            self.known[x] = self.let(_role(x), value, numbered=True)

    def write(self, stores: Sequence[Store]) -> None:
        self.values([x for store in stores for x in store.exprs])
        for store in stores:
            *value, at, guard = self.values(store.exprs)
            self.add(Store(store.array, self._address(store.at, at), tuple(value), guard & self._guard(store.at)))

    def combine(self, function: Combiner, *values: Expr) -> tuple[Expr, ...]:
        """Apply `function` to values of this level."""
        uses = collections.Counter(arg for x in walk(function.results) for arg in x.args)
        with self.assuming():
            for parameter, value in zip(function.parameters, values):
                self.known[parameter] = self.let("term", value) if uses[parameter] > 1 else value
            return self.values(function.results)

    def procedure(self, blocks: int) -> Procedure:
        kernel, sizes = self.kernel, self.sizes.values
        assert kernel is not None
        largest = max(
            *(array.size * array.dtype.parts for array in (*kernel.arrays, *self._workspaces)),
            *(abs(bound) for x in kernel.exprs if x.dtype is INDEX for bound in x.bounds if abs(bound) < 2**62),
            *sizes.values(),
            kernel.rows,
            blocks * kernel.schedule.threads,
        )
        procedure = Procedure(
            name=kernel.name,
            arrays=(*kernel.arrays, *self._workspaces),
            workspaces=len(self._workspaces),
            scalars=kernel.scalars,
            sizes=sizes,
            index_dtype=int32 if largest < 2**30 else int64,
            body=within_budget(tuple(self.statements), BLOCK_BUDGET if kernel.schedule.threads > 1 else TASK_BUDGET),
            blocks=blocks,
            threads=kernel.schedule.threads,
            scratch_bytes=self.scratch_bytes,
            lane=self.lane,
            conditions=tuple(self.sizes.conditions),
        )
        return kernel.after_lowering(procedure) if kernel.after_lowering else procedure

    def _known(self, x: Expr) -> Expr:
        if x.op == "constant":
            return self._affine(x, "size") if x.dtype is INDEX else x
        return self.known[x]

    def _affine(self, x: Expr, role: str = "offset") -> Expr:
        """Adjacent elements share one argument for their offsets, and the lines of a register tile need none."""
        (parts, offset), place, terms = index.terms(x), self._in_runs.get(x, 0), []
        offset -= place
        for atom, c in parts.items():
            lines = offset // c if atom.op == "smaller" and 0 <= offset // c <= SMALL else 0
            offset -= lines * c
            terms.append(((self.known[atom] + lines) * self.sizes.number("stride", abs(c)), 1 if c > 0 else -1))
        return index.combine(terms, place) + self.sizes.number(role, offset)

    def _translate(self, x: Expr) -> Expr:
        if x.op == "pick":
            return self._fold_serially(x.args[0])[int(x.attr)]
        if x.op == "cast" and x.args[0].op == "constant" and x.args[0].dtype is INDEX and self.sizes.literal_up_to > 1:
            return self.sizes.argument("size", x.args[0].attr).cast(x.dtype)  # it may be a number of steps
        args = tuple(self._known(arg) for arg in x.args)
        if x.op == "below":
            return TRUE if x in self._true else args[0] < args[1]
        if x.op == "seldom" and (self.varies(args[0]) or args[0].op == "constant"):
            return args[0]
        if x.op == "seldom" and self.side_exit:
            self.add(Jump(self.side_exit, rebuild(x, args)))
            return FALSE
        if x.op == "affine":
            return self._affine(x)
        is_swept = x.op == "mod" and x.args[0].role is Role.SWEEP and self._vector and x.args[0] is self._vector[0]
        if is_swept and self.lane is not None and index.extent(self.lane) % x.attr == 0 and not self.serves_any_length:
            args = (self.lane,)  # the remainders are the same in every vector
        if x.op == "mod" and x.args[0].bounds[1] < 2 * x.attr:  # as in a roll
            size = self.sizes.number("size", x.attr)
            return select(args[0] < size, args[0], args[0] - size)
        if x.op in ("div", "mod") and self.serves_any_length and x.args[0].bounds[1] < _EXACT_DIVIDEND:
            return self._divide_by_argument(x.op, args[0], self.sizes.number("size", x.attr))
        if x.op in ("div", "mod"):
            # The divisor stays a literal, which the compiler turns into a multiplication. The dividend is not negative.
            if x.attr.bit_count() == 1 and x.op == "div":
                return self._shifted(args[0], x.attr)
            if x.attr.bit_count() == 1:
                return raw("and", (args[0], index.literal(x.attr - 1)), INDEX)
            return raw("quotient" if x.op == "div" else "modulo", (args[0], index.literal(x.attr)), INDEX)
        if x.op == "bounded":
            return make("cast", args, INDEX)
        if x.op == "load":
            return self._load(x, args[0], args[1] & self._guard(x))
        if x.op == "check":
            self.put(x.attr, index.ZERO, constant(1, int32), args[1] & self._guard(x) & self.checking)
            return args[0]
        if x.op == "variable":
            raise AssertionError(f"{x} is not bound")
        return rebuild(x, args)

    def _shifted(self, dividend: Expr, divisor: int) -> Expr:
        """Whole multiples stay outside on a CPU, so that the vectors of a step share one shift."""
        terms = index.terms(dividend)[0].items() if self.lane is not None else ()
        whole = index.combine((atom, c // divisor) for atom, c in terms if c % divisor == 0)
        rest = dividend - whole * divisor
        return whole + raw("shift_right", (rest, index.literal(divisor.bit_length() - 1)), INDEX)

    def _divide_by_argument(self, op: str, dividend: Expr, divisor: Expr) -> Expr:
        """SIMD lanes can divide only floats. The half keeps a rounded quotient from crossing a whole number."""
        if not self.varies(dividend):
            return raw("quotient" if op == "div" else "modulo", (dividend, divisor), INDEX)
        quotient = make("cast", ((dividend.cast(float32) + 0.5) / divisor.cast(float32),), INDEX)
        return quotient if op == "div" else dividend - quotient * divisor

    def _guard(self, x: Expr) -> Expr:
        return functools.reduce(operator.and_, (guard for var, guard in self._guards.items() if var in x.free), TRUE)

    def _address(self, at: Expr, value: Expr) -> Expr:
        """`value`, or the same as a start and a step: where the lanes share their quotients, or the step is short."""
        if self._vector is None or self.lane is None:
            return value
        (var, start), is_plain = self._vector, index.stride(at, self._vector[0]) is not None
        if 1 < (repeats := index.repeats(at, var)) < index.extent(self.lane) and not self.serves_any_length:
            return self.value(*index.substitute([at], {var: start})) + self.lane // repeats
        step = index.stride(at, var) if is_plain else index.in_vectors(at, var, index.extent(self.lane))[0]
        is_short = step in SHORT_STEPS and not self.serves_any_length
        if step is None or not (is_short if is_plain else abs(step) <= 1):
            return value
        return self.value(*index.substitute([at], {var: start})) + self.lane * step

    def _load(self, x: Expr, at: Expr, guard: Expr) -> Expr:
        """A vector in which the position wraps round is gathered. Narrow lanes cannot gather, and read two runs."""
        apart = rebuild(x, (self._address(x.args[0], at), guard))
        wrap = self._wrap(x.args[0], x.dtype.bits < 32)
        if wrap is None or self.lane is None:
            return apart
        run, place, size = wrap
        if x.dtype.bits < 32:
            ahead = place + self.lane
            apart = rebuild(x, (run, guard & (ahead < size))) | rebuild(x, (run - size, guard & (ahead >= size)))
        return select(place + index.extent(self.lane) <= size, rebuild(x, (run, guard)), apart)

    def _wrap(self, at: Expr, is_narrow: bool) -> tuple[Expr, Expr, Expr] | None:
        """If `at` runs with or against the lanes but for a remainder: its run, the first remainder, and the divisor.

        Its quotient may be there too, as when the lanes go on from one image into the next.
        """
        if self._vector is None or self.lane is None:
            return None
        (var, start), lanes = self._vector, index.extent(self.lane)
        terms = [term for term in index.terms(at)[0].items() if var in term[0].free]
        *others, (atom, factor) = terms or [(at, 0)]
        is_backward = factor == -1 and not (is_narrow or others)
        if not (factor == 1 or is_backward) or atom.op != "mod" or index.stride(atom.args[0], var) != 1:
            return None
        if others and (is_narrow or [x for x, _ in others] != [atom.args[0] // atom.attr] or atom.attr < lanes):
            return None
        if index.in_vectors(at, var, lanes)[0] is not None:
            return None
        place, begin = self.values(index.substitute([atom, at], {var: start}))
        return begin + self.lane * factor, place, self.sizes.number("size", atom.attr)

    def _tidy(self, x: Expr, value: Expr, uses: int, is_root: bool) -> Expr:
        length = sum(self._lengths.get(arg, 1) for arg in value.args) + (value.op in ("call", "fma", "select"))
        shows_its_step = value.op == "affine" and self.lane in value.args
        if x.op == "load" and self._stays(x.attr[0]):
            return value
        if not shows_its_step and (uses > 1 or length > _LONGEST + 3 * is_root or x.op == "load"):
            return self.let(_role(x), value, numbered=x.op != "load")
        self._lengths[value] = max(length, 1)
        return value

    def _stays(self, array: Array) -> bool:
        """Whether it is a variable that the kernel does not change, so that its value needs no other name."""
        return array.is_variable and self.kernel is not None and all(x.array != array for x in self.kernel.stores)

    def _fold_serially(self, fold: Expr) -> tuple[Expr, ...]:
        position = fold.attr.position
        terms, identities, captures = fold.attr.split(fold.args)
        self.hoist(captures if fold.attr.is_fallback else fold.args)
        is_needed = self.value(captures[-1]) if fold.attr.is_fallback else TRUE
        used = walk(fold.args, stop=lambda x: x in self.known and position not in x.free)
        varies = any(self.varies(self.known[x]) for x in used if x in self.known)
        totals = [self.mutable(f"{fold.attr.name}_total", value, varies) for value in self.values(identities)]
        count = index.extent(position)
        is_brief = self.kernel is not None and self.kernel.rows * self.kernel.length <= _BRIEF
        is_general = self.serves_any_length or (is_brief and self.sizes.literal_up_to == 1)
        is_short = count <= _UNROLLED_TERMS and not isinstance(fold.attr, JammedDots)
        is_unrolled = is_short and not is_general and is_needed is TRUE
        stop, unroll = (count, count) if is_unrolled else (self.extent(position), 1)
        with self.loop(position.attr[0], 0, stop, unroll=unroll, condition=is_needed) as at:
            self.bind(position, at)
            self.assign(totals, self.combine(fold.attr.combine, *totals, *self.values(terms + captures)))
        self.known.update(zip(results(fold), totals))
        return tuple(totals)


def _loop_variables(kernel: Kernel) -> list[Expr]:
    """Those that a stride is likeliest to equal come last."""
    inner = [*(x.attr.position for x in kernel.dots), *(sweep.position for sweep in kernel.sweeps)]
    return [*kernel.axes[:-1], *inner, *kernel.axes[-1:]] if kernel.schedule.across else [*kernel.axes, *inner]


def _places_in_runs(kernel: Kernel) -> dict[Expr, int]:
    """How far each position is from the start of its run, where the kernel reads three or more elements in a row."""
    reads = [x for x in kernel.exprs if x.op == "load"]
    offsets: dict[object, dict[int, Expr]] = collections.defaultdict(dict)
    for x in reads:
        parts, offset = index.terms(x.args[0])
        offsets[x.attr[0], *parts.items()][offset] = x.args[0]
    places: dict[Expr, int] = {}
    for found in offsets.values():
        for _, group in itertools.groupby(enumerate(sorted(found)), lambda pair: pair[1] - pair[0]):
            run = [found[offset] for _, offset in group]
            places |= {at: place for place, at in enumerate(run) if len(run) > 2}
    return places


def _role(x: Expr) -> str:
    if x.op == "load":
        array, part = x.attr
        return f"{array.name}_{('real', 'imag')[part] if array.dtype.parts == 2 else 'value'}"
    if x.op != "smaller" and (x.dtype is INDEX or x.dtype is bool_):
        return "at" if x.dtype is INDEX else "holds"
    return str(x.attr.name) if x.op == "call" else _ROLES.get(x.op, "value")
