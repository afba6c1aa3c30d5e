"""The "pycuda" devices. PyCUDA's contexts belong to a process, so those tests each run in their own."""

import functools
import importlib.util

import pytest
from runtime_kernels import output_of, start_python

import tensorc as tc

PRELUDE = """
import tensorc as tc
from pycuda import driver, gpuarray
driver.init()
"""


@functools.cache
def starts():
    return importlib.util.find_spec("pycuda") is not None and "pycuda" in tc.devices()


def run(code):
    if not starts():
        pytest.skip("no pycuda device starts on this machine")
    assert output_of(start_python(PRELUDE + code)) == ""


def test_its_target_has_wmma_and_plain_launches():
    a = tc.ones((256, 256), tc.float16, device="reference")
    tc.realize(a)
    instructions = [
        tc.compile(a @ a, target=f"{kind}:sm_90").kernels[0].schedule.instruction for kind in ("cuda", "pycuda")
    ]
    assert instructions == ["wgmma", "wmma"]
    assert tc.source(tc.exp(a), target="pycuda:sm_90") == tc.source(tc.exp(a), target="cuda:sm_90")


def test_without_the_extra_it_says_what_to_install():
    code = """
sys.modules["pycuda"] = None
import tensorc as tc
with pytest.raises(DeviceError) as caught:
    tc.ones(1, device="pycuda")
print(caught.value)
"""
    assert 'pip install "tensorc[pycuda]"' in output_of(start_python(code))


def test_only_its_tensors_become_gpuarrays():
    with pytest.raises(ValueError, match=r'to_device\("pycuda"\)'):
        tc.to_gpuarray(tc.ones(2, device="reference"))


@pytest.mark.parametrize("start", ["autoinit", "autoprimaryctx"])
def test_gpuarrays_are_shared_both_ways(start):
    run(f"""
import pycuda.{start}
values = np.arange(24, dtype=np.float32).reshape(4, 6)
given = gpuarray.to_gpu(values)
transfers = tc.stats().transfers
x, copied = tc.asarray(given, copy=False), tc.asarray(given)
assert x.device == "pycuda" and not x.device.capabilities.features & {{"tensor_maps", "graphs"}}
assert tc.to_gpuarray(x).ptr == given.ptr
given.set(values + 1)
result = tc.to_gpuarray(x * 2 + copied)
tc.realize(x * 5)
assert tc.stats().transfers == transfers
assert (result.get() == 3 * values + 2).all()
assert tc.asarray(given.T).tolist() == (values + 1).T.tolist()
assert tc.asarray(given[1:, ::-2]).tolist() == (values + 1)[1:, ::-2].tolist()
y = tc.zeros(3, device="pycuda")
tc.to_gpuarray(y).set(np.arange(3.0))
assert y.tolist() == [0, 1, 2]
assert tc.asarray(tc.to_gpuarray(y[:0])).shape == (0,)
assert driver.Context.get_current() == pycuda.{start}.context
""")


def test_it_follows_the_current_context():
    run("""
from concurrent.futures import ThreadPoolExecutor
double = tc.jit(lambda x: x * 2)
primary = double(tc.arange(3, device="pycuda"))
assert driver.Context.get_current() is None
with pytest.raises(DeviceError, match="not current"):
    tc.to_gpuarray(primary)
for _ in range(2):
    context = driver.Device(0).make_context()
    x = double(tc.arange(3, device="pycuda"))
    assert x.device == "pycuda" and x.device is not primary.device
    assert (x + primary.to_device(x.device.name)).tolist() == [0, 4, 8]
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(lambda: (x + tc.ones(3, tc.int64, device="pycuda")).tolist()).result() == [1, 3, 5]
    assert driver.Context.get_current() == context
    assert tc.to_gpuarray(x).get().tolist() == [0, 2, 4]
    context.pop()
    context.detach()
    tc.synchronize()
    with pytest.raises(DeviceError, match="detached"):
        x.tolist()
assert tc.ones(1, device="pycuda").device is primary.device
""")


def test_a_forked_child_says_why_it_cannot_run():
    run("""
import warnings
import pycuda.autoinit
x = tc.realize(tc.arange(3, device="pycuda"))
warnings.simplefilter("ignore", DeprecationWarning)
if os.fork() == 0:
    try:
        x.tolist()
    except DeviceError as error:
        os._exit("after a fork" not in str(error))
    os._exit(2)
assert os.wait()[1] == 0
""")
