"""Calls a dumped kernel as someone who has only its text: the header says at which sizes, and with how many blocks."""

import ctypes
import re
import subprocess

import numpy as np

BAND = 4096
"""Bytes of all ones on both sides of each array: a NaN if they are read, and changed if they are written."""


class Header:
    def __init__(self, source):
        lines = re.search(r"^// arrays .*?\n(?=[^/])", source, re.MULTILINE | re.DOTALL)[0].replace("\n//  ", "")
        self.parts = dict(line[3:].split(" ", 1) for line in lines.splitlines())
        self.arrays = {name: rest for name, *rest in re.findall(r"(\w+): (\w+)\[(.*?)\]", self.parts["arrays"])}
        self.here = {name: int(value) for name, value in re.findall(r"(\w+) = (\d+)", self.parts["here"])}
        self.needs = [each for each in self.parts["needs"].split(", ") if re.search("[<>=]=", each)]
        self.name, parameters = re.search(r"void (\w+)\(([^)]*)\) \{", source[source.index(lines[:20]) :]).groups()
        self.parameters = [each.split()[-1] for each in parameters.split(",")]

    def allows(self, sizes):
        return all(eval(each, {}, sizes) for each in self.needs)

    def shape(self, name, sizes):
        return eval(f"[{self.arrays[name][1]}]", {}, sizes)

    def launch(self, sizes):
        """The blocks or tasks, and the bytes of scratch."""
        text = self.parts.get("launch") or self.parts["here"].replace(",", "", self.parts["here"].count(",") - 1)
        found = re.match(r"(.*?) (?:task|block)s?(?:, (.*?) bytes)?", text)
        return [eval((each or "0").replace("/", "//").replace(",", ""), {}, sizes) for each in found.groups()]

    def other_sizes(self, rng, count, most=400_000):
        """The least, some that are near its own and some that are far, all allowed."""
        found, choices = [], {}
        for name, value in self.here.items():
            tried = np.arange(1, min(2 * value + 600, most))
            own = [eval(x, {}, {name: tried}) for x in self.needs if re.match(f"{name} [<>%]", x)]
            choices[name] = tried[np.all(own, axis=0)]
        for attempt in range(20_000):
            sizes = {}
            for name, allowed in choices.items():
                near = [allowed[0], allowed[-1], *rng.choice(allowed[:40], 2), *rng.choice(allowed, 3)]
                sizes[name] = int(allowed[0] if attempt == 0 else rng.choice(near))
            if self.allows(sizes) and all(np.prod(self.shape(x, sizes)) <= most for x in self.arrays):
                found.append(sizes)
            if len(found) == count:
                return found
        raise AssertionError(f"no sizes meet {self.needs}")


def banded(nbytes):
    memory = np.full(nbytes + 2 * BAND + 64, 0xFF, np.uint8)
    return memory[-memory.ctypes.data % 64 :][: nbytes + 2 * BAND]


def inside(memory):
    assert (memory[:BAND] == 0xFF).all() and (memory[-BAND:] == 0xFF).all(), "it wrote outside an array"
    return memory[BAND:-BAND]


def in_c(source, folder):
    (folder / "pasted.c").write_text(source)
    flags = ["-march=native", "-Wall", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "pasted.c", "-lm", "-o", "pasted.so"], cwd=folder, check=True)
    header = Header(source)
    function = getattr(ctypes.CDLL(folder / "pasted.so"), f"{header.name}_tasks")

    def call(memories, sizes):
        tasks, scratch_bytes = header.launch(sizes)
        values = {name: x.ctypes.data + BAND for name, x in memories.items()} | sizes
        arguments = np.array([values[x] for x in header.parameters if x not in ("task", "scratch")], np.int64)
        scratch = banded(scratch_bytes)
        addresses = arguments.ctypes.data, 0, tasks, scratch.ctypes.data + BAND
        function(*map(ctypes.c_ssize_t, addresses))
        inside(scratch)

    return call


def in_opencl(source, device):
    import pyopencl as cl

    header, context = Header(source), cl.Context([device])
    queue, kernel = cl.CommandQueue(context), cl.Kernel(cl.Program(context, source).build("-w"), header.name)
    threads = int(re.search(r"reqd_work_group_size\((\d+)", source)[1])

    def call(memories, sizes):
        whole = {name: cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=x) for name, x in memories.items()}
        values = {name: x[BAND:] for name, x in whole.items()} | {name: np.int32(n) for name, n in sizes.items()}
        kernel(queue, (header.launch(sizes)[0] * threads,), (threads,), *map(values.get, header.parameters))
        for name, memory in memories.items():
            cl.enqueue_copy(queue, memory, whole[name])

    return call


def run(call, header, sizes, given):
    """The arrays after a call, by their names. Those that are not `given` are its results."""
    memories = {}
    for name, (dtype, _) in header.arrays.items():
        memories[name] = banded(int(np.prod(header.shape(name, sizes))) * np.dtype(dtype).itemsize)
        if name in given:
            memories[name][BAND:-BAND] = given[name].reshape(-1).view(np.uint8)
    call(memories, sizes)
    return {x: inside(memories[x]).view(header.arrays[x][0]).reshape(header.shape(x, sizes)) for x in memories}
