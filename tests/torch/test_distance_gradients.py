"""The gradients of `cdist` and `pdist`, against each pair's own."""

import numpy as np
import pytest

import cupymix
from cupymix._pairs.switches import switched
from tests.support.altered_kernels import altered
from tests.support.gradients import HARD_ROWS, row_errors
from tests.support.reference import HAS_WIDE_FLOATS

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not HAS_WIDE_FLOATS, reason="long double is only float64 here")

TOLERANCES = {torch.float32: 1e-4, torch.float64: 1e-10}
METRICS = "euclidean", "sqeuclidean", "cosine", "haversine"


def leaves(arrays, device, dtype=torch.float32):
    return [torch.tensor(np.array(array), dtype=dtype, device=device, requires_grad=True) for array in arrays]


def hard(name, rows, features, device, dtype=torch.float32):
    return leaves(HARD_ROWS[name](np.random.default_rng(0), rows, features), device, dtype)


def incoming(distances):
    """A dense gradient; and, since a sum would hide one pair's error, one for only each row's nearest pair."""
    grad, apart = torch.randn_like(distances), distances.detach().masked_fill(distances == 0, torch.inf)
    return grad, grad * (apart == apart.amin(1, keepdim=True))


def worst_error(x, y, metric="euclidean", function=None, **options):
    distances, errors = function(x, y) if function else cupymix.cdist(x, y, metric, **options), []
    for grad in incoming(distances):
        (of_x, of_y), squared = torch.autograd.grad(distances, (x, y), grad, retain_graph=True), metric == "sqeuclidean"
        errors += [*row_errors(of_x, grad, x, y, squared), *row_errors(of_y, grad.T, y, x, squared)]
    return float(max(errors))


@pytest.mark.parametrize("name", HARD_ROWS)
@pytest.mark.parametrize("features", [3, 20, 130])
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_each_rows_gradient_is_within_the_bound(device, name, features, dtype, record_property):
    x, y = hard(name, 90, features, device, dtype)
    share = max(worst_error(x, y, metric) for metric in METRICS[:2]) / TOLERANCES[dtype]
    record_property("gradients of distances", share)
    assert share <= 1


@pytest.mark.parametrize("name", ["near_duplicates", "shifted", "clusters"])
def test_pytorchs_own_gradient_is_not(device, name):
    assert worst_error(*hard(name, 90, 20, device), function=torch.cdist) > 0.1


@pytest.mark.parametrize("name", ["breast_cancer", "diamonds", "autzen_lidar", "mnist_5k", "sift_photos", "shuttle"])
def test_real_data(device, data_folder, name):
    points = np.load(data_folder / f"{name}.npz")["X"][:400]
    assert worst_error(*leaves([points[:150], points[100:]], device)) <= 1e-4


@pytest.mark.parametrize("features", [3, 128])
def test_on_normal_rows_it_errs_at_most_four_times_as_much_as_pytorch(device, features):
    x, y = hard("normal", 256, features, device)
    grad = torch.randn(256, 256, device=device)
    ours, theirs = (torch.autograd.grad(each(x, y), x, grad)[0] for each in (cupymix.cdist, torch.cdist))
    assert row_errors(ours, grad, x, y).max() <= 4 * row_errors(theirs, grad, x, y).max()


def test_a_looser_rtol_loosens_it_at_most_tenfold(device):
    assert worst_error(*hard("clusters", 300, 40, device), rtol=2e-3) <= 2e-2


@pytest.mark.parametrize(
    ("rows", "columns", "features"), [(1, 1, 1), (65, 63, 5), (3, 2200, 8), (2200, 2, 4), (9, 70, 257)]
)
def test_ragged_edges_and_long_sums(device, rows, columns, features):
    x, y = hard("shifted", max(rows, columns), features, device)
    assert worst_error(x[:rows], y[-columns:]) <= 1e-4


@pytest.mark.parametrize("features", [3, 20])
@pytest.mark.parametrize(
    ("dtype", "scales"),
    [(torch.float32, [2.0**-140, 2.0**-70, 2.0**70, 2.0**125]), (torch.float64, [1e-320, 1e-170, 1e170, 2e307])],
    ids=["float32", "float64"],
)
def test_extreme_values(device, features, dtype, scales):
    for scale in scales:
        x, y = leaves(
            HARD_ROWS["near_duplicates"](np.random.default_rng(0), 20, features) * np.array(scale), device, dtype
        )
        assert worst_error(x, y) <= TOLERANCES[dtype]


@pytest.mark.parametrize("features", [3, 20])
@pytest.mark.parametrize(("given", "result"), [(torch.float32, torch.float64), (torch.float64, torch.float32)], ids=str)
def test_distances_of_another_dtype(device, features, given, result):
    assert worst_error(*hard("shifted", 40, features, device, given), dtype=result) <= (
        1e-7 if given == torch.float32 else 1e-4
    )


@pytest.mark.parametrize("features", [3, 20])
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_x_in_itself_and_condensed(device, features, dtype):
    x = torch.cat(hard("shifted", 45, features, device, dtype))
    i, j = torch.triu_indices(90, 90, 1)
    for grad in incoming(cupymix.cdist(x)):
        (whole,) = torch.autograd.grad(cupymix.cdist(x), x, grad)
        (pairs,) = torch.autograd.grad(cupymix.pdist(x), x, grad[i, j])
        assert row_errors(whole, grad.double() + grad.T, x, x).max() <= TOLERANCES[dtype]
        assert row_errors(pairs, grad.triu(1) + grad.triu(1).T, x, x).max() <= TOLERANCES[dtype]


@pytest.mark.parametrize("shapes", [((3,), (3,)), ((2, 1), (3,)), ((), (2,)), ((2,), ())], ids=str)
@pytest.mark.parametrize("features", [3, 20])
def test_stacks_and_strides(device, shapes, features):
    x, y = (
        torch.randn(*stack, features, rows, device=device, requires_grad=True)
        for stack, rows in zip(shapes, (7, 66), strict=True)
    )
    exact = (x.mT.double()[..., None, :] - y.mT.double()[..., None, :, :]).norm(dim=-1)
    for grad in torch.randn_like(exact.mT, dtype=x.dtype).contiguous().mT, x.new_ones(()).expand(exact.shape):
        found = torch.autograd.grad(cupymix.cdist(x.mT, y.mT), (x, y), grad)
        torch.testing.assert_close(
            found, torch.autograd.grad(exact, (x, y), grad.double(), retain_graph=True), rtol=0, atol=2e-5
        )


@pytest.mark.parametrize("metric", METRICS)
def test_gradcheck(device, metric):
    x, y = (torch.rand(*shape, 2, dtype=torch.float64, device=device, requires_grad=True) for shape in [(2, 3), (4,)])
    assert torch.autograd.gradcheck(lambda x, y: cupymix.cdist(x, y, metric), (x, y), check_batched_grad=True)
    assert torch.autograd.gradcheck(lambda x: cupymix.cdist(x, metric=metric), x)
    assert torch.autograd.gradcheck(lambda y: cupymix.pdist(y, metric), y)


@pytest.mark.parametrize("metric", METRICS[2:])
def test_angles_between_near_rows_keep_their_digits(device, metric):
    x = (0.7 + 1e-4 * torch.randn(30, 2 if metric == "haversine" else 20, device=device)).requires_grad_()
    grad, (a, b) = torch.randn(30, 30, device=device).fill_diagonal_(0), (x.double()[:, None], x.double())
    if metric == "cosine":
        exact = (a / a.norm(dim=-1, keepdim=True) - b / b.norm(dim=-1, keepdim=True)).square().sum(-1) / 2
    else:
        north, east = ((a - b) / 2).sin().square().unbind(-1)
        exact = 2 * (north + a[..., 0].cos() * b[..., 0].cos() * east + torch.eye(30, device=device) / 2).sqrt().asin()
    (wanted,), (found,) = (
        torch.autograd.grad(exact, x, grad.double()),
        torch.autograd.grad(cupymix.cdist(x, metric=metric), x, grad),
    )
    assert (found - wanted).norm(dim=1).max() <= 1e-5 * wanted.norm(dim=1).max()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("features", [2, 20])
def test_zero_distances_and_unused_rows_add_nothing(device, metric, features):
    x = torch.rand(6, 2 if metric == "haversine" else features, device=device)
    x[1], x[4], x[5] = x[0], torch.nan, torch.inf
    # A root makes the incoming gradient infinite at a zero distance.
    (found,) = torch.autograd.grad(
        cupymix.cdist(x.requires_grad_(), x, metric, check_finite=False)[:4, :4].sqrt().sum(), x
    )
    pairs = cupymix.cdist(x[:2], x[2:4], metric).sqrt().sum() + cupymix.pdist(x[2:4], metric).sqrt().sum()
    torch.testing.assert_close(found, torch.autograd.grad(2 * pairs, x)[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("features", [2, 20])
@pytest.mark.parametrize("metric", METRICS[:3])
def test_a_nan_that_is_used_shows(device, features, metric):
    x, y = torch.rand(2, 3, features, device=device)
    x[1] = torch.nan
    (found,) = torch.autograd.grad(cupymix.cdist(x.requires_grad_(), y, metric, check_finite=False).sum(), x)
    assert found.isnan().any(1).tolist() == [False, True, False]


def test_other_arguments_work_as_without_a_gradient(device):
    x, y = torch.rand(5, 3, device=device, requires_grad=True), np.float32([[0, 1, 2]])
    info = cupymix.cdist(x, y, "l2", dtype="float64", return_info=True)
    assert (info.rtol, info.distances.dtype) == (1e-11, torch.float64)
    assert (
        row_errors(torch.autograd.grad(info.distances.sum(), x)[0], x.new_ones(5, 1), x, torch.tensor(y)).max() < 1e-6
    )
    assert not torch.autograd.grad(cupymix.cdist(x, x[:0]).sum() + cupymix.pdist(x[:1]).sum(), x)[0].any()
    for arguments, options, words in [
        ((x, x), {"out": x.new_empty(5, 5)}, "out cannot take"),
        ((x, x * torch.nan), {}, "Y has NaN at row 0"),
        ((x[0],), {}, "must be a matrix"),
        ((x,), {"rtol": 1e-9}, "cannot be promised"),
    ]:
        with pytest.raises(ValueError, match=words):
            cupymix.cdist(*arguments, **options)


def test_a_second_derivative_is_refused(device):
    x = torch.rand(4, 3, device=device, requires_grad=True)
    (first,) = torch.autograd.grad(cupymix.cdist(x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivatives"):
        first.square().sum().backward()


@pytest.mark.gpu
def test_without_tensor_cores():
    with switched("direct_tiles"), torch.autograd.set_multithreading_enabled(False):
        assert worst_error(*hard("shifted", 90, 20, "cuda")) <= 1e-4


@pytest.mark.gpu
def test_the_backward_pass_makes_no_matrix_and_repeats():
    x, y = torch.randn(2, 8192, 64, device="cuda", requires_grad=True)
    distances = cupymix.cdist(x, y)
    grad, before = torch.randn_like(distances), torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    first = torch.autograd.grad(distances, (x, y), grad, retain_graph=True)
    assert 4 * x.nbytes < torch.cuda.max_memory_allocated() - before < distances.nbytes / 4
    torch.testing.assert_close(torch.autograd.grad(distances, (x, y), grad), first, rtol=0, atol=0)


@pytest.mark.usefixtures("kernels_on_cpu")
class TestKernelsOnTheCpu:
    @pytest.mark.parametrize("features", [3, 20])
    def test_they_meet_the_bound(self, features):
        for name in HARD_ROWS:
            assert worst_error(*hard(name, 70, features, "cpu")) <= 1e-4

    def test_they_would_not_if_close_pairs_went_to_the_tensor_cores(self, monkeypatch):
        monkeypatch.setattr("cupymix.distances._gradient_cuda.CLOSE_SHARE", 2.0**-16)
        assert worst_error(*hard("near_duplicates", 70, 20, "cpu")) > 1e-4

    def test_nor_without_a_low_part(self):
        with altered("distances/gradient_wide.cu", "mma_16x8(small[0], small[1], low[step], y.at);", ""):
            assert worst_error(*hard("near_duplicates", 70, 20, "cpu")) > 1e-4
