"""Arrays of every library go in, and the same kind comes back."""

import subprocess
import sys
import types
import warnings

import numpy as np
import pandas as pd
import pytest
import threadpoolctl

import cupymix
from cupymix._arrays import placement
from cupymix._pairs.threads import thread_count
from tests.support.reference import assert_within

X = np.random.default_rng(0).standard_normal((90, 20), np.float32)
Y = np.random.default_rng(1).standard_normal((70, 20), np.float32)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


class DlpackOnly:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


HOST_FORMS = {
    "lists": np.ndarray.tolist,
    "frame": pd.DataFrame,
    "nullable_frame": lambda x: pd.DataFrame(x).convert_dtypes(),
    "big_endian": lambda x: x.astype(">f4"),
    "long_double": lambda x: x.astype(np.longdouble),
    "objects": lambda x: x.astype(object),
    "unmasked": np.ma.array,
    "read_only": read_only,
    "broadcast": lambda x: np.broadcast_to(x, (1, *x.shape))[0],
    "dlpack": DlpackOnly,
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("form", HOST_FORMS)
def test_host_data_gives_numpy(form, device):
    with cupymix.use_device(device):
        info = cupymix.cdist(HOST_FORMS[form](X), Y, return_info=True)
    assert type(info.distances) is np.ndarray
    assert info.distances.dtype == ("f8" if form in ("lists", "long_double", "objects") else "f4")
    assert (info.route == "numpy") == (device == "cpu")
    assert_within(info.distances, X, Y)


def test_a_frame_of_mixed_columns_keeps_every_value():
    frame = pd.DataFrame({"flag": [True, False], "id": [2**53, 2**53 - 3], "size": np.float32([0.5, 0.5])})
    assert cupymix.pdist(frame, "sqeuclidean").tolist() == [10]


@pytest.mark.parametrize("device", DEVICES)
def test_host_out_in_any_order_and_mapped_to_a_file(device, tmp_path):
    for out in (np.empty((70, 90), "f4").T, np.memmap(tmp_path / "distances", "f4", "w+", shape=(90, 70))):
        with cupymix.use_device(device):
            assert cupymix.cdist(X, Y, out=out) is out
        assert_within(np.asarray(out), X, Y)


def test_out_may_lie_between_the_inputs_of_one_buffer(planned):
    buffer = planned.put(np.hstack([X, np.zeros((90, 90), "f4")]))
    with planned.active():
        cupymix.cdist(buffer[:, :20], out=buffer[:, 20:])
    assert_within(planned.get(buffer)[:, 20:], X)


def test_dtype_chooses_the_result(planned):
    assert_within(planned.cdist(X, Y, dtype="f8"), X, Y)
    assert_within(planned.cdist(X, Y, dtype="f8", rtol=1e-4), X, Y, rtol=1e-4)
    info = planned.info(X.astype("f8"), Y, dtype=np.float32)
    assert (info.distances.dtype, info.rtol) == ("f4", 1e-5)


def test_many_small_matrices(planned):
    x, y = X.reshape(3, 10, 3, 20), Y[:40].reshape(10, 4, 20)
    for other in (y, None):
        got = planned.cdist(x, other)
        for index in np.ndindex(3, 10):
            assert_within(got[index], x[index], None if other is None else y[index[1]])


@pytest.fixture(params=DEVICES)
def torch_device(request):
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch cannot use the GPU")
    return torch, request.param


def test_tensors_give_tensors(torch_device):
    torch, device = torch_device
    for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.float64):
        x = torch.from_numpy(X.T.copy()).to(device, dtype).T
        got = cupymix.cdist(x, Y)
        assert (type(got), got.device) == (torch.Tensor, x.device)
        assert_within(got.cpu().numpy(), x.double().cpu().numpy(), Y)
    out = torch.empty(90 * 89 // 2, dtype=torch.float64, device=device)
    assert cupymix.pdist(X, dtype=torch.float64, out=out) is out
    assert_within(out.cpu().numpy(), X)


def test_tensors_that_cannot_be_read_plainly(torch_device):
    torch, device = torch_device
    x = torch.from_numpy(X).to(device)
    negated = torch.complex(x, x).conj().imag
    assert_within(cupymix.cdist(negated, x).cpu().numpy(), -X, X)
    with pytest.raises(ValueError, match=r"y requires a gradient.*detach"):
        cupymix.KNeighborsRegressor().fit(x, x[:, 0].clone().requires_grad_())
    with pytest.raises(TypeError, match=r"X holds torch\.float8"):
        cupymix.cdist(x.to(torch.float8_e4m3fn))
    with pytest.raises(TypeError, match="to_dense"):
        cupymix.cdist(x.to_sparse())


@pytest.mark.gpu
def test_tensors_use_pytorchs_stream_and_graphs(cupy):
    torch = pytest.importorskip("torch")
    source, x = torch.from_numpy(X).cuda(), torch.zeros(X.shape, device="cuda")
    cupymix.cdist(x, cupy.asarray(Y))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(40_000_000)
        x.copy_(source)
        assert_within(cupymix.cdist(x, cupy.asarray(Y), check_finite=False).cpu().numpy(), X, Y)
    assert cupy.cuda.get_current_stream().ptr == 0

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = cupymix.cdist(x, None, "cosine", check_finite=False)
    x.add_(1)
    graph.replay()
    assert_within(result.cpu().numpy(), X + 1, None, "cosine")


@pytest.mark.parametrize("device", DEVICES)
def test_jax_arrays_give_jax_arrays_and_are_never_written(device):
    jax = pytest.importorskip("jax")
    place = jax.devices(device)[0]
    x = jax.device_put(X, place)
    for dtype in ("f4", "f8"):
        got = cupymix.cdist(x, Y, dtype=dtype)
        assert isinstance(got, jax.Array)
        assert (got.dtype, got.devices()) == (dtype, {place})
        assert_within(np.asarray(got), X, Y)
    with pytest.raises(TypeError, match="immutable"):
        cupymix.cdist(x, out=jax.device_put(np.zeros((90, 90), "f4"), place))


@pytest.mark.gpu
def test_a_device_array_decides_the_kind_and_the_place(cupy):
    for y in (cupy.asarray(Y), DlpackOnly(cupy.asarray(Y))):
        with cupymix.use_device("cpu"):
            got = cupymix.cdist(X.tolist(), y)
        assert isinstance(got, cupy.ndarray)
        assert_within(got.get(), X, Y)


@pytest.mark.gpu
def test_host_arrays_go_to_the_gpu_when_the_work_repays_it(monkeypatch):
    monkeypatch.delenv("CUPYMIX_DEVICE", raising=False)
    assert cupymix.cdist(X, return_info=True).route == "numpy"
    assert cupymix.cdist(np.tile(X, (40, 7)), return_info=True).route == "three_products"


def test_the_choice_of_device_nests_and_overrides_the_variable(monkeypatch):
    monkeypatch.setenv("CUPYMIX_DEVICE", "cuda")
    with cupymix.use_device("cpu"):
        with cupymix.use_device("auto"):
            assert placement.requested_device() == "auto"
        assert cupymix.cdist(X, return_info=True).route == "numpy"
    assert placement.requested_device() == "cuda"
    with pytest.raises(ValueError, match="auto, cpu, cuda, not 'gpu'"):
        cupymix.use_device("gpu")
    monkeypatch.setenv("CUPYMIX_DEVICE", "tpu")
    with pytest.raises(ValueError, match="CUPYMIX_DEVICE"):
        cupymix.cdist(X)


def test_a_gpu_without_cupy_gets_one_warning_or_an_error(monkeypatch):
    monkeypatch.setattr("cupymix._cuda.driver.sees_a_gpu", lambda: True)
    monkeypatch.setitem(sys.modules, "cupy", None)
    placement._warn_once.cache_clear()
    with warnings.catch_warnings(record=True) as seen, cupymix.use_device("auto"):
        warnings.simplefilter("always")
        assert [placement.device_for_host_data(repays_copy=True) for _ in range(2)] == [None, None]
    assert ['pip install ".[cuda12]"' in str(warning.message) for warning in seen] == [True]
    with cupymix.use_device("cuda"), pytest.raises(RuntimeError, match="cuda12"):
        cupymix.cdist(X)
    with pytest.raises(RuntimeError, match="build_cuda needs a GPU"):
        cupymix.build_cuda()
    with pytest.raises(ImportError, match=r"X is on a GPU.*pip install"):
        cupymix.cdist(type("DeviceArray", (), {"__cuda_array_interface__": {}})())


def test_importing_and_computing_on_the_host_load_no_heavy_library():
    program = "import sys, cupymix; cupymix.cdist([[1.0]]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "cupymix" in loaded
    assert not {"cupy", "cuda.bindings", "torch", "jax", "scipy", "sklearn", "pyarrow", "pandas", "yaml"} & set(loaded)


@pytest.mark.parametrize("library", ["cupy", "torch", "jax", "pandas", "scipy.sparse", "numpy.ma"])
def test_a_library_that_another_thread_is_still_importing_does_no_harm(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, types.ModuleType(library))
    with cupymix.use_device("cpu"):
        assert cupymix.cdist([[0, 0]], [[3, 4]]).tolist() == [[5]]


def test_host_threads_give_the_result_of_one():
    x = np.random.default_rng(0).standard_normal((3000, 9))
    results = []
    for threads in 1, 3:
        with threadpoolctl.threadpool_limits(threads), cupymix.use_device("cpu"):
            assert thread_count() == threads
            results.append((cupymix.cdist(x, x[:700]), *cupymix.knn(x, k=3)))
    for alone, together in zip(*results, strict=True):
        np.testing.assert_allclose(alone, together, rtol=1e-11)
