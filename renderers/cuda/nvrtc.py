"""NVIDIA's run-time compiler: from CUDA C++ to machine code, with neither a GPU nor a toolkit."""

from __future__ import annotations

import functools
import os
from typing import Any

from tensorc.errors import CompileError
from tensorc.ir.target import Target
from tensorc.runtime.cache import compile_error

_INSTALL = 'pip install "tensorc[cuda]"'


def compile_cubin(source: str, target: Target) -> bytes:
    """Machine code rather than PTX, which a driver older than the compiler would refuse."""
    nvrtc = _bindings()
    includes = _include_options() if "#include <" in source else []
    options = [os.fsencode(option) for option in _options(target) + includes]
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = _read(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            text = log.rstrip(b"\0").decode(errors="replace") or status.name
            raise compile_error(f"NVRTC for {target.name}", text, source, ".cu")
        return _read(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        _checked(nvrtc.nvrtcDestroyProgram(program))


def version() -> tuple[int, int]:
    _, major, minor = _bindings().nvrtcVersion()
    return major, minor


def identity(target: Target) -> str:
    """What a cubin depends on besides its source. The library's size tells apart the patches of one version."""
    from cuda import pathfinder

    library = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
    return repr(("nvrtc", version(), os.path.getsize(library), _options(target)))


@functools.cache
def _bindings() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # loads the library
    except (ImportError, RuntimeError) as error:
        raise CompileError(f"compiling CUDA needs cuda-bindings and NVRTC: {_INSTALL}. ({error})") from None
    return nvrtc


def _options(target: Target) -> list[str]:
    architecture = int(target.name.removeprefix("cuda:sm_"))
    supported = _checked(_bindings().nvrtcGetSupportedArchs())
    if architecture not in supported:
        raise CompileError(
            f"NVRTC {'.'.join(map(str, version()))} cannot compile for sm_{architecture}, only for "
            f"{', '.join(f'sm_{each}' for each in supported)}. "
            f"That GPU needs {'an older' if architecture < min(supported) else 'another'} release of NVRTC."
        )
    # wgmma belongs to sm_90 alone, and "a" asks for the instructions that later GPUs lack.
    return [f"--gpu-architecture=sm_{architecture}{'a' if architecture == 90 else ''}", "--std=c++17", "--fmad=false"]


@functools.cache
def _include_options() -> list[str]:
    from cuda import pathfinder

    runtime, compiler = map(pathfinder.find_nvidia_header_directory, ("cudart", "nvcc"))
    if runtime is None:
        raise CompileError(f"this kernel needs CUDA's headers, such as mma.h, and none were found: {_INSTALL}")
    return [f"--include-path={folder}" for folder in (runtime, compiler) if folder]


def _read(program: Any, get_size: Any, get_bytes: Any) -> bytes:
    contents = bytearray(_checked(get_size(program)))
    _checked(get_bytes(program, contents))
    return bytes(contents)


def _checked(result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise CompileError(f"NVRTC failed with {result[0].name}")
    return result[-1]
