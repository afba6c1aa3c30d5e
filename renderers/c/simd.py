"""The SIMD printer: vectors, and how they move in and out of memory.

Its helpers are plain copies and loops. Only x86's masked moves are named, since compilers seldom find them.
"""

from __future__ import annotations

from typing import NamedTuple

from tensorc.ir import index
from tensorc.ir.dtypes import DType, as_dtype, bool_, float32, float64, int32, uint32
from tensorc.ir.nest import Array, Store
from tensorc.ir.scalar import TRUE, Expr, constant, rebuild
from tensorc.ir.statements import SHORT_STEPS, Declare

from ..expressions import BITS, CHOICE, Text
from .vectors import VectorPrinter


class _Access(NamedTuple):
    """How the lanes reach memory. By default they take adjacent elements."""

    kind: str = ""
    """The part of a helper's name that says so."""
    parameters: tuple[str, ...] = ()
    element: str = ""
    """The index of one lane's element."""
    step: int = 0
    """Between the lanes' elements, where those are so near that it pays to load all that lies between."""
    repeats: int = 1
    """The neighbouring lanes that take each of some adjacent elements."""
    gathers: bool = False
    """Each lane has a position of its own."""


class SimdPrinter(VectorPrinter):
    def register(self, stored: DType) -> DType:
        """The lanes that elements are loaded into, and stored from."""
        return stored.register

    def _slot(self, array: Array, at: Expr) -> str:
        """A private array of vectors is read and written by whole vectors."""
        if array.is_variable:
            return array.name
        parts, offset = index.terms(at - self.lane)
        slot = index.combine([(atom, c // self.lanes) for atom, c in parts.items()], offset // self.lanes)
        return f"{array.name}[{self.code(slot)}]"

    def write_declare(self, declare: Declare) -> list[str]:
        array = declare.array
        if array.lanes == 1:
            return super().write_declare(declare)
        count = f"[{array.size // array.lanes}]" * (not array.is_variable)
        return [f"{self.vector(array.dtype.storage.register)} {array.name}{count};"]

    def _step(self, at: Expr) -> int | None:
        """From one lane's element to the next, if they are evenly spaced."""
        step = index.stride(at, self.lane) if self.varies(at) else None
        if step is not None and any(self.varies(atom) for atom in index.terms(at - self.lane * step)[0]):
            return None
        return step

    def _repeats(self, at: Expr) -> int:
        varying = [(atom, c) for atom, c in index.terms(at)[0].items() if self.varies(atom)]
        return next((n for n in (2, 4, 8) if varying == [(self.lane // n, 1)]), 1)

    def _access(self, array: Array, at: Expr, guard: Expr) -> tuple[_Access, list[str]]:
        """With the arguments that its helper takes."""
        step = self._step(at)
        scale = f"{array.dtype.parts} * " * (array.dtype.parts > 1)
        if step in (1, -1):
            access = _Access("" if step == 1 else "_reversed", (), f"{'-' * (step < 0)}{scale}lane")
            arguments = [self.address(array, at - self.lane * step)]
        elif step and step in SHORT_STEPS and guard is TRUE and array.dtype.parts == 1 and array.dtype.itemsize >= 4:
            access = _Access(f"_every_{step}", (), f"{step} * lane", step)
            arguments = [self.address(array, at - self.lane * step)]
        elif (repeats := self._repeats(at)) > 1:
            access = _Access(f"_each_{repeats}_times", (), f"{scale}(lane / {repeats})", repeats=repeats)
            arguments = [self.address(array, at - self.lane // repeats)]
        else:
            kind, positions = f"_by_{self.short_name(at.dtype)}", f"{self.vector(at.dtype)} at"
            access = _Access(kind, (positions,), f"{scale}at[lane]", gathers=True)
            arguments = [array.name, self.spread(at).code]
        if guard is TRUE:
            return access, arguments
        parameters = *access.parameters, f"{self.vector(bool_)} mask"
        masked = access._replace(kind=f"{access.kind}_masked", parameters=parameters)
        return masked, [*arguments, self.spread(guard).code]

    def _if_full(self, statement: str) -> str:
        """If both ends can be loaded, so can all between. Where a load's mask has gaps, nothing uses those lanes."""
        return f"if (mask[0] & mask[{self.lanes - 1}]) {statement}"

    def _or_masked_move(self, dtype: DType, verb: str, body: list[str]) -> list[str]:
        """A "load" or "store" of adjacent elements in one instruction where there is one, and otherwise `body`."""
        stored, bits = dtype.storage, 8 * dtype.itemsize * self.lanes
        if dtype.parts == 2 or stored.itemsize < 4 or not 128 <= bits <= 8 * self.vector_bytes:
            return body
        real, letters = (float32, "sd") if stored.itemsize == 4 else (float64, "dq")
        mask = self.converted(Text("mask"), bool_, self._bits(stored)).code
        value = f"({self.vector(real)}){'{0}' if verb == 'load' else 'x'}"
        if self.vector_bytes == 64:
            test, name = "__AVX512DQ__ && __AVX512VL__", f"{verb}up{letters[0]}{bits}_mask"
            arguments = [value, f"__builtin_ia32_cvt{letters[1]}2mask{bits}({mask})"]
        else:
            test, name = "__AVX__", f"mask{verb}p{letters[0]}{'256' * (bits == 256)}"
            arguments = [mask, *[value] * (verb == "store")]
        address = "from" if verb == "load" else "to"
        call = f"__builtin_ia32_{name}((void*){address}, {', '.join(arguments)});"
        return [
            f"#if {test}",
            f"__builtin_prefetch({address});  // AMD's prefetchers do not follow masked moves",
            f"return ({self.vector(stored)}){call}" if verb == "load" else call,
            "#else",
            *body,
            "#endif",
        ]

    def spell_load(self, x: Expr) -> Text:
        array, part = x.attr
        if not self.varies(x):
            return super().spell_load(x)
        if array.lanes > 1:
            return Text(self._slot(array, x.args[0]))
        at, guard = x.args
        if guard is not TRUE and not self.varies(guard):
            loaded, blank = self.code(rebuild(x, (at, TRUE))), self.spread(constant(0, x.dtype)).code
            return Text(f"{self.text(guard).within(BITS)} ? {loaded} : {blank}", CHOICE)
        access, arguments = self._access(array, at, guard)
        return Text(f"{self._loader(array.dtype, part, access)}({', '.join(arguments)})")

    def spell_word(self, x: Expr) -> Text:
        body = "int word;", "__builtin_memcpy(&word, from, sizeof word);", "return word;"
        return Text(f"{self.function('word_at', 'int', 'const void* from', *body)}({self.address(x.attr, x.args[0])})")

    def spell_dot_words(self, x: Expr) -> Text:
        """In assembly, since compilers name these differently. Only a word of four has unsigned numbers in `a`."""
        vector, bits, is_wide = self.vector(x.dtype), 32 // x.attr, self.lanes == 16
        if x.attr == 2:
            test = "__AVX512BW__" if is_wide else "__AVX2__"
            own = "v" if is_wide else "x"
            body = [
                f"#if {test}",
                f'__asm__("vpmaddwd %2, %1, %0" : "={own}"(a) : "{own}"(a), "{own}"(b));',
                "sums += a;",
            ]
        else:
            line = '__asm__("{}vpdpbusd %2, %1, %0" : "+{own}"(sums) : "{own}"(a), "{own}"(b));'
            body = ["#if __AVX512VNNI__ && __AVX512VL__", line.format("", own="v")]
            body += ["#elif __AVXVNNI__", line.format("%{vex%} ", own="x")] * (not is_wide)
        from_a, from_b = (f"({side} << shift >> {32 - bits})" for side in "ab")
        term = f"{from_a if x.attr == 2 else f'({from_a} & 255)'} * {from_b}"
        body += ["#else", f"for (int shift = 0; shift < 32; shift += {bits}) sums += {term};", "#endif", "return sums;"]
        parameters = ", ".join(f"{vector} {each}" for each in ("sums", "a", "b"))
        return self._on_vectors(self.function(f"dot_{x.attr}_{vector}", vector, parameters, *body), x.args)

    def spell_select(self, x: Expr) -> Text:
        """Few vectors straddle the place where an index wraps round. Saying so keeps registers for the others."""
        condition, yes, no = x.args
        if self.varies(condition) or not yes.op == no.op == "load" or self._gathers(yes) or not self._gathers(no):
            return super().spell_select(x)
        adjacent, gathered = (self.spread(each).within(BITS) for each in (yes, no))
        return Text(f"__builtin_expect({self.code(condition)}, 1) ? {adjacent} : {gathered}", CHOICE)

    def _gathers(self, x: Expr) -> bool:
        return self.varies(x.args[0]) and self._step(x.args[0]) is None

    def _loader(self, dtype: DType, part: int, access: _Access) -> str:
        stored, vector = dtype.storage, self.vector(dtype.storage)
        read = f"from[{access.element}{' + 1' * part}]"
        size, widened = stored.itemsize * self.lanes // access.repeats, self.register(stored)
        is_word = access.repeats > 1 and dtype.parts == 1 and size <= 8 and not access.parameters
        name = f"load{('_real', '_imag')[part] * (dtype.parts == 2)}{access.kind}_{vector}"
        parameters = ", ".join([f"const {self.type_name(stored)}* from", *access.parameters])
        if is_word and size == 4 and stored.bits < widened.bits == 32 and self.vector_bytes >= 32:
            return self.function(name, self.vector(widened), parameters, *self._by_shifts(stored, access.repeats))
        if is_word:
            body = self._in_one_word(stored, size, access.repeats)
        elif access.step:
            body = self._picked(stored, access.step)
        elif access.kind == "_masked" and dtype.parts == 2:
            loader, halves = self._loader(stored, 0, access._replace(element="lane")), zip("ab", self._halves())
            body = [f"const {vector} {x} = {loader}(from + {start}, {mask});" for x, (start, mask) in halves]
            body += [f"const {vector} x = {self.shuffled(stored, 'a', 'b', range(part, 2 * self.lanes, 2))};"]
        elif access.kind == "_masked":
            body = [self._if_full(f"return {self._loader(dtype, part, _Access())}(from);")]
            body += self.load_run(stored, read)
        elif access.gathers and access.kind.endswith("masked"):
            whole = access._replace(kind=access.kind.removesuffix("_masked"), parameters=access.parameters[:-1])
            return self._masked_gather(name, parameters, self._loader(dtype, part, whole), widened)
        elif access.kind == "_reversed" and dtype.parts == 1 and stored.bits >= 32:
            body = [f"{vector} x;", f"__builtin_memcpy(&x, from - {self.lanes - 1}, sizeof x);"]
            body.append(f"x = {self.shuffled(stored, 'x', 'x', reversed(range(self.lanes)))};")
        elif access.kind.endswith("masked"):
            body = self._load_lanes(stored, read)
            if access.kind == "_reversed_masked":
                body.insert(0, f"if (!{self.any_lane()}(mask)) return ({self.vector(widened)}){{0}};")
            if access.repeats > 1 or access.kind == "_reversed_masked":
                whole = access._replace(kind=access.kind.removesuffix("_masked"), parameters=())
                body.insert(0, self._if_full(f"return {self._loader(dtype, part, whole)}(from);"))
        elif access.kind == "_reversed" and dtype.parts == 2:
            rising = f"{self._loader(dtype, part, _Access())}(from - {2 * (self.lanes - 1)})"
            body = [f"const {vector} a = {rising}, x = {self.shuffled(stored, 'a', 'a', range(self.lanes)[::-1])};"]
        elif access.kind:  # GCC would take a loop's lanes through memory, and then wait to load them as a vector
            body = [f"const {vector} x = {{{', '.join(read.replace('lane', str(n)) for n in range(self.lanes))}}};"]
        elif dtype.parts == 2:
            body = [
                f"{vector} a, b;",
                f"__builtin_memcpy(&a, from, sizeof a), __builtin_memcpy(&b, from + {self.lanes}, sizeof b);",
                f"const {vector} x = {self.shuffled(stored, 'a', 'b', range(part, 2 * self.lanes, 2))};",
            ]
        else:
            body = [f"{vector} x;", "__builtin_memcpy(&x, from, sizeof x);"]
        result = self.converted(Text("x"), stored, widened).code
        if is_word:
            body.append(f"const {self.vector(widened)} wide = {result};")
            result = self.shuffled(widened, "wide", "wide", (lane // access.repeats for lane in range(self.lanes)))
        body.append(f"return {result};")
        body = self._or_masked_move(dtype, "load", body) if access.kind == "_masked" else body
        return self.function(name, self.vector(widened), parameters, *body)

    def _halves(self) -> list[tuple[int, str]]:
        """Adjacent complex numbers are two vectors of their parts: where each starts, and its share of `mask`."""
        owners = {start: [(start + lane) // 2 for lane in range(self.lanes)] for start in (0, self.lanes)}
        return [(start, self.shuffled(bool_, "mask", "mask", lanes)) for start, lanes in owners.items()]

    def _masked_gather(self, name: str, parameters: str, gather: str, widened: DType) -> str:
        """The other lanes read the first element, which spares a branch for each."""
        vector, bits = self.vector(widened), self._bits(widened)
        inside = "at & __builtin_convertvector(mask, __typeof__(at))"
        mask = self.converted(Text("mask"), bool_, bits).code
        body = f"return ({vector})(({self.vector(bits)}){gather}(from, {inside}) & {mask});"
        return self.function(name, vector, parameters, body)

    def _by_shifts(self, stored: DType, repeats: int) -> list[str]:
        """Each lane takes a whole word, and shifts its own element out. That is faster than a shuffle across lanes."""
        words, spare = self.vector(uint32), 32 - stored.bits
        counts = ", ".join(str(spare - lane // repeats * stored.bits) for lane in range(self.lanes))
        top = f"({self.vector(int32)})top" if stored.kind == "i" else "top"
        return [
            "unsigned word;",
            "__builtin_memcpy(&word, from, sizeof word);",
            f"const {words} top = (({words}){{0}} + word) << ({words}){{{counts}}};",
            f"return ({self.vector(self.register(stored))})({top} >> {spare});",
        ]

    def _in_one_word(self, stored: DType, size: int, count: int) -> list[str]:
        """Define `x`, which has `count` words of `size` bytes, with the first from memory."""
        word, vector = self.type_name(as_dtype(f"uint{8 * size}")), self.vector(stored)
        return [
            f"{word} word;",
            "__builtin_memcpy(&word, from, sizeof word);",
            f"const {vector} x = ({vector})({word} __attribute__((vector_size({size * count})))){{word}};",
        ]

    def _load_lanes(self, stored: DType, read: str) -> list[str]:
        return [f"{self.vector(stored)} x = {{0}};", f"{self.each_lane} x[lane] = mask[lane] ? {read} : 0;"]

    def load_run(self, stored: DType, read: str) -> list[str]:
        """Define `x`, with some of its lanes from adjacent elements. Each lane's is `read`."""
        if_empty = f"if (!{self.any_lane()}(mask)) return ({self.vector(self.register(stored))}){{0}};"
        return [if_empty, *self._load_lanes(stored, read)]

    def in_every_lane(self) -> str:
        """Whether a store's `mask` holds throughout. It may have gaps."""
        return f"!{self.any_lane()}(~mask)"

    def store_run(self, stored: DType, loop: str) -> str:
        """A statement that stores some lanes of `x` to adjacent elements, as `loop` does."""
        return loop

    def _picked(self, stored: DType, step: int) -> list[str]:
        """Load whole vectors, the last ending on the last element that is wanted, and take each lane's from them."""
        lanes, span = self.lanes, step * (self.lanes - 1) + 1
        lines = [f"{self.vector(stored)} x, next;", "__builtin_memcpy(&x, from, sizeof x);"]
        kept = [min(lane * step, lanes - 1) for lane in range(lanes)]
        for start in (min(start, span - lanes) for start in range(lanes, span, lanes)):
            places = [lane * step - start for lane in range(lanes)]
            sources = [lanes + place if 0 <= place < lanes else old for place, old in zip(places, kept)]
            lines += [f"__builtin_memcpy(&next, from + {start}, sizeof x);"]
            lines += [f"x = {self.shuffled(stored, 'x', 'next', sources)};"]
            kept = list(range(lanes))
        return lines

    def write_store(self, store: Store) -> list[str]:
        array, at, guard = store.array, store.at, store.guard
        if array.lanes > 1:
            return [f"{self._slot(array, at)} = {self.spread(store.value[0]).code};"]
        if not any(map(self.varies, (at, *store.value))):
            lines = super().write_store(Store(array, at, store.value))
            return lines if guard is TRUE else self.braced(f"if ({self.in_any_lane(guard)})", lines)
        if guard is not TRUE and not self.varies(guard):
            return self.braced(f"if ({self.code(guard)})", self.write_store(Store(array, at, store.value)))
        access, arguments = self._access(array, at, guard)
        values = [self.spread(value).code for value in store.value]
        return [f"{self._storer(array.dtype, access)}({', '.join([*arguments, *values])});"]

    def _storer(self, dtype: DType, access: _Access) -> str:
        stored, vector, names = dtype.storage, self.vector(dtype.storage), [("x",), ("real", "imag")][dtype.parts - 1]
        if access.kind and (access.kind, dtype.parts) != ("_masked", 2):
            writes = ", ".join(f"to[{access.element}{' + 1' * n}] = {name}[lane]" for n, name in enumerate(names))
            body = [f"{self.each_lane} {'if (mask[lane]) ' * access.kind.endswith('masked')}{writes};"]
            if access.kind == "_masked":
                whole = f"if ({self.in_every_lane()}) {self._storer(dtype, _Access())}(to, {', '.join(names)});"
                body = self._or_masked_move(dtype, "store", [whole, f"else {self.store_run(stored, body[0])}"])
        elif dtype.parts == 2:
            mixed = [lane + part * self.lanes for lane in range(self.lanes) for part in range(2)]
            halves = {"a": mixed[: self.lanes], "b": mixed[self.lanes :]}
            body = [
                f"const {vector} {half} = {self.shuffled(stored, 'real', 'imag', lanes)};"
                for half, lanes in halves.items()
            ]
            if access.kind:
                storer = self._storer(stored, access._replace(element="lane"))
                body += [f"{storer}(to + {start}, {mask}, {x});" for x, (start, mask) in zip("ab", self._halves())]
            else:
                body += [f"__builtin_memcpy(to, &a, sizeof a), __builtin_memcpy(to + {self.lanes}, &b, sizeof b);"]
        elif stored is not self.register(stored):
            narrowed = self.converted(Text("x"), self.register(stored), stored).code
            body = [f"const {vector} narrow = {narrowed};", "__builtin_memcpy(to, &narrow, sizeof narrow);"]
        else:
            body = ["__builtin_memcpy(to, &x, sizeof x);"]
        values = [f"{self.vector(self.register(stored))} {name}" for name in names]
        parameters = ", ".join([f"{self.type_name(stored)}* to", *access.parameters, *values])
        return self.function(f"store{'_pairs' * (dtype.parts == 2)}{access.kind}_{vector}", "void", parameters, *body)
