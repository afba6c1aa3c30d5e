"""The buffer pool, over make-believe memory."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from tensorc.runtime.pool import Block, Pool, size_class

KIB = 1024


class Memory:
    def __init__(self, available, idle_limit):
        self.available = available
        self.held = {}
        self.handles = itertools.count()
        self.pool = Pool("toy", self.obtain, capacity=available, idle_limit=idle_limit, free=self.free)

    def obtain(self, size):
        if sum(self.held.copy().values()) + size > self.available:
            raise MemoryError
        block = Block(size, next(self.handles))
        self.held[block.handle] = size
        return block

    def free(self, block):
        del self.held[block.handle]


def test_size_classes_hold_the_request_and_waste_little():
    for nbytes in [*range(10_000), *(2**power + step for power in range(12, 44) for step in (-1, 0, 1))]:
        size = size_class(nbytes)
        assert max(nbytes, 1) <= size <= nbytes + max(256, nbytes // 8)
        assert size_class(size) == size


def test_memory_is_reused_only_once_its_buffer_has_died():
    pool = Memory(1024 * KIB, 1024 * KIB).pool
    first, second = pool.allocate(10_000), pool.allocate(10_000)
    handle = first.handle
    assert second.handle != handle
    del first
    third = pool.allocate(9_999)
    assert (third.handle, third.nbytes, pool.idle_bytes) == (handle, 9_999, 0)


def test_idle_memory_is_bounded_and_follows_the_sizes_in_use():
    memory = Memory(1024 * KIB, 64 * KIB)
    for size in range(KIB, 100 * KIB, KIB):
        memory.pool.allocate(size)
        assert memory.pool.idle_bytes == sum(memory.held.values()) <= 64 * KIB
    handle = memory.pool.allocate(20 * KIB).handle
    assert memory.pool.allocate(20 * KIB).handle == handle


def test_idle_and_unreachable_memory_is_given_up_when_it_is_needed():
    memory = Memory(64 * KIB, 64 * KIB)
    cycle = [memory.pool.allocate(16 * KIB)]
    cycle.append(cycle)
    del cycle
    memory.pool.allocate(32 * KIB)
    assert memory.pool.allocate(64 * KIB).nbytes == 64 * KIB


def test_a_full_device_names_the_size_and_recovers():
    pool = Memory(64 * KIB, 64 * KIB).pool
    held = pool.allocate(40 * KIB)
    with pytest.raises(MemoryError, match=r'32 KiB \(32768 bytes\) on device "toy", which has 64 KiB'):
        pool.allocate(32 * KIB)
    del held
    assert pool.allocate(32 * KIB).nbytes == 32 * KIB


def test_threads_never_hold_the_same_block():
    memory = Memory(1024 * KIB, 8 * KIB)
    owners = {}

    def work(thread):
        for step in range(5000):
            buffer = memory.pool.allocate(step % 5 * KIB)
            assert owners.setdefault(buffer.handle, thread) == thread
            assert buffer.handle in memory.held
            del owners[buffer.handle]

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))
    memory.pool.empty()
    assert memory.held == {}
