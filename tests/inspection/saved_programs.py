"""Runs saved programs as a stranger would: from the files alone, with cc or with pyopencl."""

import json
import subprocess

import numpy as np

HOSTILE = "../</script><img src=x onerror=alert(1)>*/\n#error ??/ \udcff \\"


def read_manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def run_in_c(folder, arrays, numbers=(), command=("cc", "-O1")):
    """The status and the outputs, from a main function that passes its arrays in files."""
    manifest = read_manifest(folder)
    given = {port["name"]: np.asarray(array).tobytes() for port, array in zip(manifest["inputs"], arrays, strict=True)}
    if "const void* constants" in (folder / "program.h").read_text():
        given = {"constants": (folder / "constants.bin").read_bytes()} | given
    outputs = {port["name"]: b"\xff" * port["bytes"] for port in manifest["outputs"]}
    lines = []
    for name, data in (given | outputs).items():
        (folder / name).write_bytes(data)
        lines += [f'void* {name} = malloc({len(data)}); move("{name}", {name}, {len(data)}, 0);']
    lines += [f"int status = {manifest['entry']}({', '.join([*given, *map(repr, numbers), *outputs])});"]
    lines += [f'move("{name}", {name}, {len(data)}, 1);' for name, data in outputs.items()]
    (folder / "main.c").write_text(
        '#include <stdio.h>\n#include <stdlib.h>\n#include "program.h"\n'
        "void move(const char* name, void* data, size_t bytes, int out) {\n"
        '  FILE* file = fopen(name, out ? "wb" : "rb");\n'
        "  if ((out ? fwrite(data, 1, bytes, file) : fread(data, 1, bytes, file)) != bytes || fclose(file)) abort();\n"
        "}\nint main(void) {\n" + "\n".join(lines) + "\nreturn status;\n}\n"
    )
    flags = ["-march=native", "-Wall", "-Werror"]
    subprocess.run([*command, *flags, "main.c", "program.c", "-lm", "-o", "main"], cwd=folder, check=True)
    status = subprocess.run([folder / "main"], cwd=folder, env={}).returncode
    return status, [np.fromfile(folder / x["name"], x["dtype"]).reshape(x["shape"]) for x in manifest["outputs"]]


def run_in_opencl(folder, arrays, numbers, device):
    import pyopencl as cl

    manifest, context = read_manifest(folder), cl.Context([device])
    queue, program = cl.CommandQueue(context), cl.Program(context, (folder / manifest["source"]).read_text()).build()
    ports = [port for kind in ("inputs", "constants", "outputs", "buffers") for port in manifest[kind]]
    buffers = {port["name"]: cl.Buffer(context, cl.mem_flags.READ_WRITE, max(port["bytes"], 1)) for port in ports}
    for port, array in zip(manifest["inputs"], arrays, strict=True):
        cl.enqueue_copy(queue, buffers[port["name"]], array)
    for port in manifest["constants"]:
        data = np.fromfile(folder / "constants.bin", np.uint8, port["bytes"], offset=port["offset"])
        cl.enqueue_copy(queue, buffers[port["name"]], data)

    def read(name, shape, dtype):
        cl.enqueue_copy(queue, array := np.empty(shape, dtype), buffers[name])
        return array

    def take(steps, names):
        def value(scalar):
            return eval(scalar["formula"], {}, names) if "formula" in scalar else scalar["value"]

        for step in steps:
            if step["do"] == "launch":
                scalars = [np.dtype(x["type"]).type(value(x)) for x in step["scalars"]]
                sizes = [np.dtype(step["size_type"]).type(size) for size in step["sizes"]]
                shape = (step["blocks"] * step["threads"],), (step["threads"],)
                cl.Kernel(program, step["kernel"])(queue, *shape, *map(buffers.get, step["buffers"]), *scalars, *sizes)
            elif step["do"] == "clear":
                cl.enqueue_copy(queue, buffers[step["buffer"]], bytes(step["bytes"]))
            elif step["do"] == "copy":
                cl.enqueue_copy(queue, buffers[step["to"]], buffers[step["from"]], byte_count=step["bytes"])
            elif step["do"] == "swap":
                first, second = step["buffers"]
                buffers[first], buffers[second] = buffers[second], buffers[first]
            else:
                count = 0
                while read(step["while"], (), bool) if step["while"] else count < value(step["count"]):
                    take(step["steps"], names | {step["counter"]: count})
                    count += 1

    take(manifest["steps"], numbers)
    return [read(port["name"], port["shape"], port["dtype"]) for port in manifest["outputs"]]
