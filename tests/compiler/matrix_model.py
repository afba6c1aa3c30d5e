"""A software model of a warp's matrix instructions, so that OpenCL can run their schedules without a GPU.

Threads lay their fragments out in local memory, as the instruction's row says, and each then sums its own elements.
`ldmatrix` is modelled from its description in the PTX manual, and knows nothing of the layouts.
"""

import contextlib
import dataclasses
from unittest import mock

import numpy as np

import tensorc as tc
from tensorc import registry
from tensorc.renderers import opencl
from tensorc.renderers.opencl.device import OpenCLDevice
from tensorc.renderers.opencl.printer import OpenCLPrinter

BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"
DECODED = {tc.float16: "vload_half(0, (const half*)&{})", tc.bfloat16: "as_float((uint){} << 16)"}
DECODED |= dict.fromkeys([tc.float8_e4m3fn, tc.float8_e5m2], "values[{}]")


class ModelPrinter(OpenCLPrinter):
    def kernel(self, procedure):
        lines, warps = super().kernel(procedure), max(procedure.threads // 32, 1)
        room = [f"  __local double model_a[{warps}][512], model_b[{warps}][512];", f"  __local int named[{warps}][32];"]
        start = next(place for place, line in enumerate(lines) if "get_group_id" in line)
        return [*lines[:start], *room, *lines[start:]]

    def each_element(self, instruction, side, statement):
        """With `line` and `term` as the element's place in its fragment. WMMA's layout is made up."""
        sides = [instruction.shape[axis] for axis in ((0, 2), (1, 2), (0, 1))[side]]
        count, name = sides[0] * sides[1] // 32, f"places_{side}"
        layout = instruction.layouts[side] if instruction.layouts else lambda t, e: divmod(e * 32 + 31 - t, sides[1])
        table = ", ".join(str(n) for thread in range(32) for element in range(count) for n in layout(thread, element))
        self.helper(name, lambda: f"__constant uchar {name}[] = {{{table}}};")
        place = f"{name}[(thread % 32 * {count} + e) * 2"
        return f"for (int e = 0; e < {count}; e++) {{ int line = {place}], term = {place} + 1]; {statement} }}"

    def own(self, fragment):
        in_pairs = "(ushort*)" * (fragment.array.dtype is tc.uint32)
        return f"({in_pairs}{self.address(fragment.array, fragment.at)})[e]"

    def write_loadfragment(self, load):
        into, tile, at, is_k_major = self.own(load.into), load.tile.name, self.code(load.at), load.into.is_k_major
        if not load.instruction.loads_matrices:
            offset = f"line * {load.pitch} + term" if is_k_major else f"term * {load.pitch} + line"
            return [self.each_element(load.instruction, load.side, f"{into} = {tile}[{at} + {offset}];")]
        word = 4 // load.instruction.dtype.itemsize
        assert is_k_major or word == 2, "ldmatrix transposes only 16-bit elements"
        line, column = ("thread % 32 / 4", f"thread % 4 * {word} + e % {word}")[:: 1 if is_k_major else -1]
        read = f"{into} = {tile}[named[thread / 32][e / {word} * 8 + {line}] + {column}];"
        loop = f"for (int e = 0; e < {load.instruction.elements[load.side]}; e++) {read}"
        return [f"named[thread / 32][thread % 32] = {at};", BARRIER, loop, BARRIER]

    def write_multiplyfragments(self, step):
        instruction, decoded = step.instruction, DECODED.get(step.instruction.dtype, "{}").format
        a, b = "model_a[thread / 32]", "model_b[thread / 32]"
        if instruction.dtype.name.startswith("float8"):
            every = np.nan_to_num(
                np.arange(256, dtype=np.uint8).view(instruction.dtype.dtype).astype(float), posinf=0, neginf=0
            )
            self.helper("values", lambda: f"__constant double values[] = {{{', '.join(map(str, every))}}};")
        term = f"{self.own(step.sums)} += {a}[line * 32 + t] * {b}[term * 32 + t];"
        return [
            self.each_element(instruction, 0, f"{a}[line * 32 + term] = {decoded(self.own(step.a))};"),
            self.each_element(instruction, 1, f"{b}[line * 32 + term] = {decoded(self.own(step.b))};"),
            BARRIER,
            self.each_element(instruction, 2, f"for (int t = 0; t < {instruction.shape[2]}; t++) {term}"),
            BARRIER,
        ]

    def write_storefragment(self, store):
        stored = f"{store.target.name}[{self.code(store.at)} + line * 16 + term] = {self.own(store.sums)};"
        return [BARRIER, self.each_element(store.instruction, 2, stored), BARRIER]


@contextlib.contextmanager
def modelling(architecture, name):
    """Make the default device an OpenCL one that has the instructions of this name."""
    rows = [x for x in registry.target(f"cuda:sm_{architecture}").capabilities.matrix_instructions if x.name == name]
    rows = tuple(dataclasses.replace(row, least_shape=(1, 1, 1)) for row in rows)
    device = OpenCLDevice(0)
    capabilities = dataclasses.replace(device.target.capabilities, matrix_instructions=rows)
    device.target = dataclasses.replace(device.target, capabilities=capabilities)
    with mock.patch.object(opencl, "OpenCLPrinter", ModelPrinter), tc.options(device=device):
        yield
