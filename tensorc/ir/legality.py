"""Which schedules a kernel can run as on a target. Each that is accepted gives the right answer."""

from __future__ import annotations

import math

from ..errors import VerificationError
from .instructions import WARP, MatrixInstruction
from .jamming import has_plain_dots, jammed
from .launch import Launch
from .nest import Kernel, can_chain, stores_lines
from .networks import padded
from .schedule import Schedule
from .strided import copy_obstacle
from .target import DeviceCapabilities, Target
from .tiles import Tiled, has_tiles, is_tiled, shared_bytes, tiled
from .verify import Checks

_MOST_SUMS = 4096
"""Of a product, in one thread or warp."""
_MOST_COPIES = 64
_MOST_COLUMNS = 384
"""Of the products that a warpgroup holds at once."""
_MOST_HELD = 1 << 17
"""Elements that the threads of a block hold in one step."""


def verify_schedule(kernel: Kernel, target: Target) -> None:
    _require(kernel, _schedule(kernel, target))


def verify_launch(kernel: Kernel, launch: Launch, target: Target) -> None:
    """Check what is known only once the kernel has been rendered."""
    _require(kernel, _memory(launch, target) if target.capabilities.gpu else iter(()))


def broken_in_loop(kernel: Kernel, before: Kernel, target: Target) -> str | None:
    """The first rule that a new schedule breaks, for a kernel that a loop calls."""
    return next((rule for holds, rule in _in_loop(kernel, before.schedule, target) if not holds), None)


def _in_loop(kernel: Kernel, before: Schedule, target: Target) -> Checks:
    changed = [name for name, value in vars(kernel.schedule).items() if value != getattr(before, name)]
    yield target.scope == "team" or changed in ([], ["registers"]), "it runs serially, so it has only a register tile"
    free = ["across", "lanes", "unroll", "registers", *["row_threads", "staged"] * target.capabilities.gpu]
    free += ["tile", "staged", "pipeline", *["instruction"] * target.capabilities.gpu] if kernel.dots else []
    yield set(changed) <= set(free), f"the loop decides all but {', '.join(free)}"
    yield from _schedule(kernel, target) if changed else ()
    if is_tiled(kernel) and target.capabilities.gpu:
        device = target.capabilities
        instruction = device.matrix_instruction(kernel.schedule.instruction, kernel.dots[0].attr.dtype)
        yield not (instruction and instruction.needs_tensor_maps), "the copy engine cannot read a loop's arrays"
        needed = shared_bytes(kernel, device) * (kernel.schedule.staged or kernel.schedule.row_threads > 1)
        yield needed <= device.shared_bytes, f"the loop's arrays leave {device.shared_bytes:,} bytes of shared memory"


def _require(kernel: Kernel, checks: Checks) -> None:
    for holds, rule in checks:
        if not holds:
            raise VerificationError(f"{kernel.name} cannot run as {kernel.schedule!r}: {rule}")


def _memory(launch: Launch, target: Target) -> Checks:
    device, way_out = target.capabilities, "make tile, pipeline or threads smaller"
    for needed, limit in (
        (launch.shared_bytes, device.shared_bytes),
        (launch.shared_bytes + launch.scratch_bytes, device.shared_bytes + device.scratch_bytes),
    ):
        yield needed <= limit, f"it needs {needed:,} bytes of shared memory, and {target.name} has {limit:,}; {way_out}"


def _schedule(kernel: Kernel, target: Target) -> Checks:
    schedule, device = kernel.schedule, target.capabilities
    yield from _fields(schedule, device)
    if kernel.sort is not None:
        yield from _sort(kernel, device)
        return
    if schedule.registers != (1, 1) and (not kernel.dots or has_plain_dots(kernel)):
        yield from _register_tile(kernel)
        kernel = jammed(kernel)
    is_narrow = not device.gpu and kernel.form == "map" and all(x.array.dtype.itemsize < 4 for x in kernel.stores)
    most_lanes = max(16, device.vector_bytes * is_narrow)
    yield schedule.lanes <= most_lanes, f"lanes is at most {most_lanes}"
    yield not (schedule.order and (kernel.dots or kernel.in_order)), "a product or a scatter keeps its loops' order"
    if schedule.joined:
        is_map = kernel.form == "map" and len(kernel.axes) > 1 and not (device.gpu or kernel.in_order)
        yield is_map, "joined is only for a CPU's map of two or more loops"
    yield bool(kernel.dots) or schedule.instruction == "fma", "only a product has a matrix instruction"
    if kernel.repeat:
        yield from _loop(schedule, device)
        yield schedule.lanes == 1 or not kernel.is_chain, "a chain's lanes is 1, since its maps have lanes of their own"
        return
    yield from _rows(kernel, device)
    if not kernel.dots:
        yield from _map_tile(kernel, device)
    elif schedule.tile or schedule.instruction != "fma":
        yield len(schedule.tile) == 3, "a product's tile is its m, n and k"
        yield has_tiles(kernel), "its products have no tiles in common"
        nest = tiled(kernel)
        instruction = device.matrix_instruction(schedule.instruction, dtype := nest.products[0].dtype)
        yield bool(instruction) or schedule.instruction == "fma", f"{target.name} has no such instruction for {dtype}"
        yield from (
            _matrix_tile(schedule, nest, instruction, device) if instruction else _product_tile(schedule, nest, device)
        )
        yield from _swept_tile(schedule, instruction, device) if nest.is_swept else ()


def _fields(schedule: Schedule, device: DeviceCapabilities) -> Checks:
    yield isinstance(schedule.tile, tuple), "tile is a tuple"
    yield isinstance(schedule.registers, tuple) and len(schedule.registers) == 2, "registers is a pair"
    for name in ("lanes", "unroll", "threads", "row_threads", "grain", "tile", "registers", "pipeline", "cluster"):
        value, least = getattr(schedule, name), int(name != "grain")
        numbers = value if name in ("tile", "registers") else (value,)
        yield all(type(number) is int for number in numbers), f"{name} takes Python ints"
        yield all(number >= least for number in numbers), f"{name} is at least {least}"
    for name in ("across", "staged", "chained", "packed", "joined"):
        yield getattr(schedule, name) in (False, True), f"{name} is True or False"
    yield schedule.unroll <= 1024, "unroll is at most 1024"
    yield schedule.lanes.bit_count() == schedule.row_threads.bit_count() == 1, "lanes and row_threads are powers of two"
    yield math.prod(schedule.registers) <= _MOST_SUMS, f"registers hold at most {_MOST_SUMS} sums"
    yield not device.gpu or schedule.threads <= device.max_threads, f"a block has at most {device.max_threads} threads"
    yield device.gpu or schedule.threads == 1, "threads is 1 on a CPU, which has tasks and no blocks"
    yield schedule.threads % schedule.row_threads == 0, "row_threads divides threads"


def _register_tile(kernel: Kernel) -> Checks:
    yield not (kernel.repeat or kernel.scans or kernel.in_order), "a loop, a scan or a scatter has no register tile"
    yield not kernel.schedule.joined, "joined lines have no register tile"
    yield math.prod(kernel.schedule.registers) <= _MOST_COPIES, f"a register tile has at most {_MOST_COPIES} elements"


def _sort(kernel: Kernel, device: DeviceCapabilities) -> Checks:
    schedule = kernel.schedule
    fields = "across", "lanes", "unroll", "threads", "row_threads", "grain"
    own = Schedule(**{name: getattr(schedule, name) for name in fields})
    yield schedule == own, f"a sort has only {', '.join(fields)}"
    yield schedule.lanes <= (1 if device.gpu else 16), "a sort's lanes is at most 16, and 1 on a GPU"
    yield schedule.unroll.bit_count() == 1 and schedule.unroll <= 32, "a sort's unroll is a power of two, up to 32"
    held = (1 if schedule.across else schedule.lanes) * max(schedule.unroll, 2) * schedule.row_threads
    yield held <= padded(kernel.length), "registers hold no more of a row than its length, rounded up to a power of two"


def _loop(schedule: Schedule, device: DeviceCapabilities) -> Checks:
    across, threads = schedule.across, schedule.threads
    yield schedule.row_threads == (1 if across else threads), "a loop's row_threads is 1 across, and otherwise threads"
    yield schedule.lanes == 1 or (across and not device.gpu), "a loop's lanes is 1, except across on a CPU"
    yield across or threads >= device.shuffle_width, f"at least {device.shuffle_width} threads share a loop"


def _rows(kernel: Kernel, device: DeviceCapabilities) -> Checks:
    schedule, is_row = kernel.schedule, bool(kernel.sweeps) and len(kernel.schedule.tile) != 3
    shares_k = bool(device.gpu and kernel.dots and schedule.tile and schedule.instruction == "fma")
    yield is_row or schedule.across, "across is True, since only a row can be run along"
    yield is_row or shares_k or schedule.row_threads == 1, "row_threads is 1, since only a row or a tile's k is shared"
    shares_rows = schedule.row_threads > 1 or (not device.gpu and not schedule.across and schedule.lanes > 1)
    is_serial = not all(scan.operator for scan in kernel.scans)
    yield (
        not (is_serial and shares_rows),
        "a scan without an associative operator runs serially, so no lanes or row_threads share it",
    )
    if schedule.chained:
        yield can_chain(kernel, device), "only a lone scan can be chained, where blocks may wait"
        is_whole = not schedule.across and schedule.row_threads == schedule.threads
        yield is_whole, "a chained block takes one tile, so across is False and row_threads is threads"
        yield schedule.threads >= device.shuffle_width, f"at least {device.shuffle_width} threads look back together"
    if kernel.in_order:
        yield not (device.gpu or schedule.grain or schedule.tile), "a scatter in order has no grain and no tile"
        yield schedule.lanes == 1 or stores_lines(kernel), "lanes is 1, since those of this scatter would collide"
    if is_row and device.gpu:
        team, warp = schedule.row_threads, max(device.shuffle_width, 1)
        most = (team if schedule.across else min(team, device.shuffle_width or 1024)) ** 2
        fits = team == 1 or not kernel.scans or schedule.unroll * team <= most
        yield fits, f"unroll * row_threads is at most {most}, so that one warp can scan the totals of all the warps"
        yield team == 1 or schedule.threads % warp == 0, f"threads that share rows come in whole warps of {warp}"
        held = schedule.threads * schedule.unroll * schedule.lanes * bool(schedule.staged or kernel.scans)
        yield (
            held <= _MOST_HELD,
            f"threads * unroll * lanes is at most {_MOST_HELD:,}, since they are held in registers",
        )


def _map_tile(kernel: Kernel, device: DeviceCapabilities) -> Checks:
    schedule = kernel.schedule
    yield len(schedule.tile) in (0, 2), "a map's tile is its lines and columns"
    if device.gpu and schedule.tile:
        lines, columns = schedule.tile
        yield kernel.form == "map" and len(kernel.axes) > 1, "on a GPU only a map of two or more loops has a tile"
        covered = schedule.threads * schedule.unroll * schedule.lanes
        yield lines * columns == covered, f"the tile has threads * unroll * lanes = {covered} elements"
        yield (lines % schedule.unroll == columns % schedule.lanes == 0, "unroll and lanes divide the tile's sides")


def _product_tile(schedule: Schedule, nest: Tiled, device: DeviceCapabilities) -> Checks:
    (m, n, depth), (rows, columns) = schedule.tile, schedule.registers
    in_lanes = rows if nest.is_swept and not device.gpu else columns
    yield m % rows == n % columns == in_lanes % schedule.lanes == 0, "lanes divide registers, which divide the tile"
    yield schedule.pipeline <= 2, "pipeline is at most 2"
    if not device.gpu:
        yield depth % schedule.lanes == 0, "lanes divide the tile's k"
        return
    threads = m * n // (rows * columns) * schedule.row_threads
    yield schedule.threads == threads, f"threads is {threads}, so that each team's registers cover the tile"
    yield depth % schedule.row_threads == 0, "row_threads divides the tile's k"
    yield rows % schedule.lanes == 0, "lanes divide registers"
    if schedule.staged:
        yield from _staging(schedule)
        yield depth <= 16 or depth % 16 == 0, "a staged tile's k is at most 16, or a multiple of 16"


def _staging(schedule: Schedule) -> Checks:
    m, n, depth = schedule.tile
    is_even = m * depth % schedule.threads == n * depth % schedule.threads == 0
    yield is_even, f"threads divides the tile's m * k = {m * depth} and n * k = {n * depth}, which they stage"


def _swept_tile(schedule: Schedule, instruction: MatrixInstruction | None, device: DeviceCapabilities) -> Checks:
    (_, n, depth), columns = schedule.tile, schedule.registers[1]
    if not device.gpu:
        yield n % schedule.lanes == 0, "lanes divide the tile's n"
        return
    yield schedule.staged and schedule.row_threads == 1, "tiles that a row sweeps are staged, and row_threads is 1"
    yield n % depth == 0, "the tile's k divides its n"
    yield schedule.threads % max(device.shuffle_width, 1) == 0, "threads that share rows come in whole warps"
    if instruction:
        yield bool(instruction.layouts), f"{instruction.name} does not say which thread holds which sum"
        yield columns == n, "a warp takes whole rows, so registers is as wide as the tile"
    else:
        yield (n // columns).bit_count() == 1 and n // columns <= WARP, f"1, 2, 4 or up to {WARP} threads share a row"


def _matrix_tile(schedule: Schedule, nest: Tiled, instruction: MatrixInstruction, device: DeviceCapabilities) -> Checks:
    (m, n, depth), (rows, columns), step = schedule.tile, schedule.registers, instruction.shape[2]
    yield (m % rows == n % columns == rows % 16 == columns % 16 == 0, "registers are 16s that divide the tile")
    yield depth % step == 0, f"the tile's k is a multiple of {step}"
    if not device.gpu:
        yield (rows, columns, schedule.lanes) == (32, 32, 16), "AMX takes 32 x 32 registers and 16 lanes"
    elif instruction.needs_tensor_maps:
        yield from _warpgroup_tile(schedule, nest, instruction)
    else:
        threads = m * n // (rows * columns) * WARP
        yield schedule.threads == threads, f"threads is {threads}, a warp for each {rows} x {columns} of the tile"
        yield schedule.pipeline <= 2, "pipeline is at most 2"
        yield schedule.staged, "a matrix instruction's operands are staged"
        yield from _staging(schedule)


def _warpgroup_tile(schedule: Schedule, nest: Tiled, instruction: MatrixInstruction) -> Checks:
    """One warpgroup of four warps loads. The two others take half of a tile's rows each, or whole tiles in turn."""
    (m, n, depth), (rows, columns), (_, widest, step) = schedule.tile, schedule.registers, instruction.shape
    obstacle, widest = copy_obstacle(nest, instruction), widest // (1 if nest.is_swept else len(nest.products))
    yield obstacle is None, f"the instruction needs {obstacle}"
    yield schedule.threads == 384, "threads is 384, which is three warpgroups"
    yield depth == 4 * step, f"the tile's k is {4 * step}, one line of the copy engine"
    yield n % 64 == 0 and n <= widest, f"the tile's n is a multiple of 64, up to {widest}"
    yield columns == n and m in (4 * rows, 8 * rows), "registers is a quarter or an eighth of the tile's m, by its n"
    yield schedule.pipeline >= 2, "pipeline is at least 2, since a stage is freed only once the next has come"
    yield schedule.cluster <= 2, "cluster is 1 or 2"
    if nest.is_swept:
        yield (m, rows, schedule.cluster) == (128, 16, 1), "a swept tile has 128 rows, 16 a warp, and no cluster"
        yield schedule.pipeline <= 4, "pipeline is at most 4"
        width = n * len(nest.products) + sum(math.ceil(x.shape[2] / 64) * 64 for x in nest.carried)
        yield width <= _MOST_COLUMNS, f"registers hold the sums of at most {_MOST_COLUMNS} columns"
