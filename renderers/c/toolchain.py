"""The user's C compiler: from source to a shared library."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import itertools
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found, unused-ignore]

from tensorc.errors import CompileError, TensorcError
from tensorc.runtime.cache import KernelCache, compile_error

from .library import load_library

# None of these changes a result: NumPy's answers rule out fast math, and fusing a multiply with an add.
_FLAGS = "-O2 -ffp-contract=off -fno-math-errno -fno-trapping-math -fPIC -shared -pipe -pthread"
_COMPILERS = ("cc", "gcc", "clang")
_APPLE_STUBS = Path("/usr/bin")
_PROCESSOR_FIELDS = ("model name", "model", "flags", "CPU implementer", "CPU part", "Features")
_USUAL_NAMES = {"FMA3": "fma", "NEON_VFPV4": "fma"}
_ASK_FOR_TILES = 158, 0x1023, 18  # arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)
_AMX_PROBE = """\
#if defined(__AMX_BF16__) || defined(__AMXBF16__)
void tensorc_amx(void) { __asm__("tdpbf16ps %tmm2, %tmm1, %tmm0"); }
#endif
"""
_BFLOAT16_PROBE = """\
#if __AVX512BF16__
void tensorc_bfloat16(void) {}
#endif
"""
_VNNI_PROBE = """\
#if __AVX512VNNI__ && __AVX512VL__ || __AVXVNNI__ && !__AVX512F__
void tensorc_vnni(void) {}
#endif
"""


def compiler() -> list[str]:
    """The command that `CC` names; or else the system's compiler; or else that of the `compiler` extra."""
    if sys.platform == "win32":
        raise CompileError(
            'device "cpu" cannot run kernels on Windows, since they use POSIX threads. Use WSL, or set TENSORC_DEVICE '
            'to another of the devices that `tensorc devices` lists. tc.source(y, target="c") works without it.'
        )
    setting = os.environ.get("CC", "").strip()
    if not setting:
        return _default_compiler()
    try:
        words = shlex.split(setting)
    except ValueError as error:
        raise CompileError(f"CC={setting!r} is not a command: {error}") from None
    if shutil.which(words[0]) is None:
        raise _no_compiler(f"{words[0]!r}, which CC names, was not found", "or unset it")
    return words


def _default_compiler() -> list[str]:
    present = {name: path for name in _COMPILERS if (path := shutil.which(name))}
    for name, path in present.items():
        if _works(path):
            return [name]
    package = importlib.util.find_spec("ziglang")
    if package and package.origin:
        return [str(Path(package.origin).with_name("zig")), "cc"]
    _works.cache_clear()  # the user may mend one, and try again
    cause = f"none of {', '.join(_COMPILERS)} is on the PATH"
    if present:
        cause = f"none of those on the PATH ({', '.join(present.values())}) runs and finds the C library's headers"
    raise _no_compiler(cause, "or run `pip install ziglang`")


@functools.cache
def _works(path: str) -> bool:
    """A Mac without developer tools has stubs in /usr/bin, and running one would open a dialogue to install them."""
    if sys.platform == "darwin" and Path(path).parent == _APPLE_STUBS and not _succeeds("xcode-select", "--print-path"):
        return False
    return _succeeds(path, "-E", "-include", "fenv.h", "-xc", os.devnull)


def _succeeds(*words: str) -> bool:
    try:
        return subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0
    except OSError:
        return False


def _no_compiler(cause: str, remedy: str) -> CompileError:
    return CompileError(
        f'device "cpu" needs a C compiler, and {cause}. Install gcc or clang, or set CC to one, {remedy}. '
        'tc.source(y, target="c") works without it.'
    )


def command() -> list[str]:
    """The compiler, and its flags.

    Only on x86-64 do all compilers take -march=native. Every 64-bit Arm has the vectors and multiply-adds that we use.
    """
    native = ["-march=native"] if platform.machine().lower() in ("x86_64", "amd64") else []
    wide = ["-mprefer-vector-width=512"] if "avx512f" in features() else []
    return [*compiler(), *_FLAGS.split(), *native, *wide]


def identity() -> str:
    """What a library depends on besides its source. A program is known by its file, which saves running it."""
    words = command()
    programs = [os.path.realpath(path) for path in map(shutil.which, words) if path]
    versions = [(path, os.path.getsize(path), os.path.getmtime(path)) for path in programs]
    return repr((words, versions, platform.machine(), platform.libc_ver(), sorted(features()), processor()))


@functools.cache
def features() -> frozenset[str]:
    """The processor's extensions, as NumPy finds them."""
    return frozenset(_USUAL_NAMES.get(name, name.lower()) for name, found in __cpu_features__.items() if found)


@functools.cache
def processor() -> dict[str, str]:
    """What Linux says of the first core's model and instructions; on other systems, nothing."""
    try:
        with open("/proc/cpuinfo") as lines:
            pairs = [line.partition(":") for line in itertools.takewhile(str.strip, lines)]
    except OSError:
        return {}
    return {name.strip(): value.strip() for name, _, value in pairs if name.strip() in _PROCESSOR_FIELDS}


def has_vnni() -> bool:
    """Whether the compiler finds VNNI in the processor, for its widest vectors."""
    is_listed = "avx512vnni" in features() or "avx_vnni" in processor().get("flags", "").split()
    return is_listed and _defines(_VNNI_PROBE, "tensorc_vnni")


def has_bfloat16_dot() -> bool:
    """Whether the compiler finds it in one of AMD's processors, the only ones on which its gain was measured."""
    is_listed = "avx512_bf16" in processor().get("flags", "").split() and "AMD" in processor().get("model name", "")
    return is_listed and _defines(_BFLOAT16_PROBE, "tensorc_bfloat16")


def has_amx() -> bool:
    """Whether Linux lets this process use AMX, and the compiler both finds it in the processor and can assemble it."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return False
    if ctypes.CDLL(None).syscall(*map(ctypes.c_long, _ASK_FOR_TILES)) != 0:
        return False
    return _defines(_AMX_PROBE, "tensorc_amx")


def _defines(source: str, name: str) -> bool:
    try:
        (probe,) = KernelCache(identity, compile_library, load_library).fetch([], helpers=[source])
    except TensorcError:  # if the compiler or the cache is at fault, the first kernel says so
        return False
    return hasattr(probe, name)


def compile_library(source: str) -> bytes:
    words = command()
    try:
        with tempfile.TemporaryDirectory(prefix="tensorc-") as folder:
            text, library = Path(folder, "kernel.c"), Path(folder, "kernel.so")
            text.write_bytes(source.encode())
            result = subprocess.run(
                [*words, "-o", library, text, "-lm"],
                env=os.environ | {"ZIG_LOCAL_CACHE_DIR": folder},  # or zig keeps a copy of every kernel for ever
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            if result.returncode == 0:
                return library.read_bytes()
            log = result.stdout.decode(errors="replace").replace(str(text), text.name)
            log += f"(exit status {result.returncode})"
    except OSError as error:
        log = str(error)
    raise compile_error(f"`{shlex.join(words)}`", log, source, ".c")
