"""Loads and stores. WGSL's memory holds only 32-bit words, so narrower elements are packed, and written atomically."""

from __future__ import annotations

from tensorc.rendering import (
    PRODUCT,
    SUM,
    TRUE,
    Array,
    Copy,
    DeviceCapabilities,
    DType,
    Expr,
    Store,
    Text,
    infix,
    load,
    wrapped,
)
from tensorc.rendering import dtypes as dt

from .expressions import ScalarPrinter

GATHERED = "gathered"
"""The binding that holds, end to end, the arrays for which a kernel has no bindings left."""


class MemoryPrinter(ScalarPrinter):
    def __init__(self, index_dtype: DType, device: DeviceCapabilities) -> None:
        super().__init__(index_dtype, device)
        self.gathered: list[Array] = []

    def array_type(self, array: Array) -> str:
        count, storage = array.size * array.dtype.parts, array.dtype.storage
        element = self.type_name(storage.register)
        if self._is_packed(array):
            count, element = -(-count * storage.bits // 32), "atomic<u32>" if array.written else "u32"
        if array.is_variable:
            return element
        return f"array<{element}, {max(count, 1)}>" if array.space in ("private", "shared") else f"array<{element}>"

    def _is_packed(self, array: Array) -> bool:
        return array.dtype.storage.bits < 32 and array.space != "private"

    def _position(self, array: Array, at: Expr, part: int) -> Text:
        return self.converted(at * array.dtype.parts + part if array.dtype.parts > 1 else at, dt.int32)

    def element(self, array: Array, at: Expr, part: int = 0) -> str:
        position = self._position(array, at, part).code.removesuffix("i" * (at.op == "constant"))
        return self.name(array) if array.is_variable else f"{self.name(array)}[{position}]"

    def _word(self, array: Array, number: Text) -> str:
        if array in self.gathered:
            return f"{GATHERED}[{self.name(array)} + {number.within(PRODUCT)}]"
        return f"{self.name(array)}[{number.code}]"

    def _read_word(self, array: Array, number: Text) -> Text:
        word = self._word(array, number)
        return Text(f"atomicLoad(&{word})" if array.written or array in self.gathered else word)

    def _field(self, array: Array, position: Text) -> tuple[Text, str]:
        """The word that a packed element lies in, and its first bit there."""
        bits = array.dtype.storage.bits
        unsigned = self.applied("u32", position).code
        return infix("/", PRODUCT, position, Text(str(32 // bits))), f"{unsigned} % {32 // bits}u * {bits}u"

    def _halves(self, position: Text) -> list[Text]:
        low = infix("*", PRODUCT, position, Text("2"))
        return [low, infix("+", SUM, low, Text("1"))]

    def spell_load(self, x: Expr) -> Text:
        (at, guard), (array, part) = x.args, x.attr
        value, storage = Text(self.element(array, at, part)), array.dtype.storage
        position = self._position(array, at, part)
        if self._is_packed(array):
            number, first = self._field(array, position)
            word = self._read_word(array, number).code
            is_signed = storage.kind == "i"
            bits = f"extractBits({f'i32({word})' if is_signed else word}, {first}, {storage.bits}u)"
            value = Text(bits if is_signed else f"i32({bits})")
        elif array in self.gathered and storage.bits == 64:
            value = self.applied("wide", *(self._read_word(array, half) for half in self._halves(position)))
        elif array in self.gathered:
            value = self.applied(f"bitcast<{self.type_of(x)}>", self._read_word(array, position))
        # WGSL keeps a read within its array, so one that is not wanted does no harm.
        return value if guard is TRUE else self.applied("select", self.text(x.lift(0)), value, self.text(guard))

    def write_store(self, store: Store) -> list[str]:
        lines = [line for part, x in enumerate(store.value) for line in self._store(store.array, store.at, part, x)]
        return lines if store.guard is TRUE else self.braced(f"if ({self.code(store.guard)})", lines)

    def _store(self, array: Array, at: Expr, part: int, value: Expr) -> list[str]:
        storage, position = array.dtype.storage, self._position(array, at, part)
        if self._is_packed(array):
            return self._store_field(array, position, value)
        if array in self.gathered:
            words = (
                [value.cast(dt.uint32), (value >> 32).cast(dt.uint32)]
                if storage.bits == 64
                else [value.bitcast(dt.uint32)]
            )
            numbers = self._halves(position) if storage.bits == 64 else [position]
            return [f"atomicStore(&{self._word(array, at)}, {self.code(word)});" for at, word in zip(numbers, words)]
        if (
            array.dtype.kind in "iu"
            and storage.bits < 32
            and not (value.op == "load" and value.attr[0].dtype is storage)
        ):
            spare = 32 - storage.bits
            value = (value << spare) >> spare if storage.kind == "i" else value & (2**storage.bits - 1)
        return [f"{self.element(array, at, part)} = {self.code(value)};"]

    def _store_field(self, array: Array, position: Text, value: Expr) -> list[str]:
        """Other threads may be writing the rest of the word. Bits that stay as they were never flicker."""
        (number, first), bits = self._field(array, position), array.dtype.storage.bits
        return [
            "{",
            f"  let packed_word = &{self._word(array, number)};",
            f"  let packed_bits = insertBits(0u, {self.converted(value, dt.uint32).code}, {first}, {bits}u);",
            f"  atomicAnd(packed_word, packed_bits | insertBits(~0u, 0u, {first}, {bits}u));",
            "  atomicOr(packed_word, packed_bits);",
            "}",
        ]

    def write_copy(self, copy: Copy) -> list[str]:
        target, parts = copy.target, range(copy.source.dtype.parts)
        values = [tuple(load(copy.source, copy.source_at + n, part) for part in parts) for n in range(copy.count)]
        bits = target.dtype.storage.bits
        if not self._is_packed(target) or copy.count * bits % 32:
            return self.lines(Store(target, copy.target_at + n, value) for n, value in enumerate(values))
        lines = []
        for first in range(0, copy.count, 32 // bits):
            word = self._word(target, self._field(target, self._position(target, copy.target_at + first, 0))[0])
            packed = self.called(self._packer(bits), [value for (value,) in values[first:][: 32 // bits]])
            lines += wrapped("atomicStore(", [f"&{word}", packed.code], ");")
        return lines

    def _packer(self, bits: int) -> str:
        names = "abcd"[: 32 // bits]
        fields = [f"((u32({name}) & {2**bits - 1:#x}u) << {place * bits}u)" for place, name in enumerate(names)]
        parameters = ", ".join(f"{name}: i32" for name in names)
        return self.function(f"packed_{bits}_bits", "u32", parameters, f"return {' | '.join(fields)};")
