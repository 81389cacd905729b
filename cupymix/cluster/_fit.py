"""One checked k-means fit, from the choice of device to results in the caller's kind of array."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from cupymix._arrays import results
from cupymix._arrays.operand import Operand, take
from cupymix._arrays.placement import OnDevice, device_for_host_data, device_of, on_device_or_host, to_host
from cupymix._arrays.points import narrowest_float
from cupymix._cuda import capacity
from cupymix._metrics import METRICS
from cupymix._pairs.resident import CheckedWork, InvalidValue
from cupymix._search.inputs import LocatedErrors, explain_refusal, repays_copy, row_bytes
from cupymix.cluster import _scaling
from cupymix.cluster._cpu import HostPoints
from cupymix.cluster._cuda import DevicePoints
from cupymix.cluster._lloyd import Clustering, Labeller, SumOverflow, lloyd, mean_variance
from cupymix.cluster._points import Points
from cupymix.cluster._seeding import SEEDINGS
from cupymix.cluster._streamed import StreamedPoints

USUAL_STEPS = 20


class Request(NamedTuple):
    clusters: int
    init: str | Callable[[], Operand]
    runs: int
    most_steps: int
    tol: float
    metric: str
    random: np.random.RandomState
    verbose: bool
    labeller: Labeller | None = None  # for Lloyd's steps, in place of the exact search


class Fitted(NamedTuple):
    centres: Any
    labels: Any
    inertia: Any
    steps: int
    labels_used: int


def wanted_device(operands: list[Operand], clusters: int) -> int | None:
    """For the first operand's rows, whether or not they fit."""
    if (device := device_of(operands)) is not None:
        return device
    count, features = operands[0].array.shape
    return device_for_host_data(repays_copy=repays_copy(count, USUAL_STEPS * clusters, features))


def fits(samples: Operand, metric: str, device: int | None) -> bool:
    each = row_bytes(samples, metric, METRICS[metric].compute_dtype(samples.array.dtype), device)
    return samples.device is not None or len(samples.array) * each <= capacity.planned_bytes(device)


class _NeedsScaling(Exception):
    """The points should be multiplied by 2^exponent."""

    def __init__(self, exponent: int) -> None:
        self.exponent = exponent


class Fit:
    def __init__(self, request: Request, samples: Operand, weights: Any, given: list[Operand] | None = None) -> None:
        """`weights` are None, or checked and on the host. `given` has each run's first centres, if they are known."""
        self._request, self._samples = request, samples
        self._weights, self._weight_unit = _scaling.Weights.of(weights)
        self._dtype, self._may_scale = (
            np.dtype(narrowest_float(samples.array.dtype)),
            not METRICS[request.metric].on_unit_rows,
        )
        init = request.init
        self._given = given or ([] if isinstance(init, str) else [init() for _ in range(request.runs)])

    def run(self) -> Fitted:
        random_state = None if self._given else self._request.random.get_state(legacy=False)
        try:
            fitted = self._run_unscaled()
            self._check_scale(fitted.inertia / len(self._samples.array))
        except _NeedsScaling as need:
            exponent = need.exponent
        else:
            return fitted._replace(inertia=fitted.inertia * self._weight_unit)
        if random_state:
            self._request.random.set_state(random_state)
        return self._run_scaled(exponent)

    def _like_this(self, request: Request, samples: Operand, given: list[Any], exponent: int) -> Fitted:
        """A fit with the same weights, which is not scaled again, from those centres times 2^exponent."""
        starts = [take("init", _scaling.scaled(centres, exponent, self._dtype)) for centres in given]
        fit = type(self)(request, samples, self._weights, starts)
        fit._may_scale = False
        return fit.run()

    def _run_scaled(self, exponent: int) -> Fitted:
        request, given = self._request, [to_host(centres).array for centres in self._given]
        scaled = self._like_this(request, self._scaled_samples(exponent), given, exponent)
        # Scaling may round the very smallest values, so labels and inertia come from the points as they are.
        labelling = request._replace(runs=1, most_steps=0, tol=0, verbose=False)
        fitted = self._like_this(labelling, self._samples, [scaled.centres], -exponent)
        inertia = fitted.inertia * self._weight_unit
        return fitted._replace(inertia=inertia, steps=scaled.steps, labels_used=scaled.labels_used)

    def _column_ranges(self) -> list[Any]:
        return _scaling.ranges_of_blocks(self._samples)

    def _scaled_samples(self, exponent: int) -> Operand:
        return _scaling.scaled_copy(self._samples, exponent, self._dtype)

    def _check_scale(self, mean_square: float) -> None:
        """Looks at the points themselves only if this figure, which the fit has found anyway, is suspicious."""
        if self._may_scale and not _scaling.is_safe(mean_square, self._dtype):
            self._may_scale = False
            if exponent := _scaling.helpful_exponent(self._column_ranges(), self._dtype):
                raise _NeedsScaling(exponent)

    def _run_unscaled(self) -> Fitted:
        samples, request = self._samples, self._request
        device = wanted_device([samples, *self._given], request.clusters)
        with np.errstate(all="ignore"):
            if not fits(samples, request.metric, device):
                fitted = self._streamed(device)
            else:
                fitted = self._on_host() if device is None else self._on_gpu(device)
        return fitted._replace(
            **{name: results.hand_back(getattr(fitted, name), samples) for name in ("centres", "labels")}
        )

    def _on_host(self) -> Fitted:
        fitted = self._best_run(HostPoints.of(self._samples, self._weights, self._request.metric, self._dtype))
        return fitted._replace(labels=fitted.labels.astype(np.int32), inertia=float(fitted.inertia))

    def _on_gpu(self, device: int) -> Fitted:
        samples, request, inputs = self._samples, self._request, [self._samples, *self._given]
        with OnDevice(device, inputs) as stream:
            work = CheckedWork(device, stream)
            try:
                points = DevicePoints.of(work, samples, self._weights, request.metric, self._dtype, request.clusters)
                fitted = self._best_run(points)
                work.finish()
            except InvalidValue:
                raise explain_refusal(inputs, request.metric) from None
            centres = self._result(points.values_of(fitted.centres), self._dtype)
            labels = self._result(fitted.labels, np.dtype(np.int32))
            return fitted._replace(centres=centres, labels=labels, inertia=float(fitted.inertia))

    def _streamed(self, device: int | None) -> Fitted:
        samples, request, inputs = self._samples, self._request, [self._samples, *self._given]
        with on_device_or_host(device, inputs) as stream, LocatedErrors(inputs, request.metric):
            work = None if device is None else CheckedWork(device, stream)
            fitted = self._best_run(StreamedPoints(samples, self._weights, request.metric, request.clusters, work))
            if work:
                work.finish()
        return fitted._replace(labels=fitted.labels.astype(np.int32), inertia=float(fitted.inertia))

    def _result(self, values: Any, dtype: np.dtype[Any]) -> Any:
        owner, view = results.empty_on_device(values.shape, dtype, self._samples)
        view[...] = values
        return view.get() if self._samples.device is None else owner

    def _best_run(self, points: Points) -> Fitted:
        request = self._request
        tolerance = 0.0
        if request.tol:
            self._check_scale(variance := mean_variance(points))
            tolerance = request.tol * variance
        best: Clustering | None = None
        least = math.inf
        for run in range(request.runs):
            title = "k-means" + f" {run + 1}/{request.runs}" * (request.runs > 1)
            with tqdm(total=request.most_steps, desc=title, unit="step", disable=not request.verbose) as bar:
                try:
                    if self._given:
                        centres = points.centres_from(self._given[run])
                    else:
                        centres = SEEDINGS[str(request.init)](points, request.clusters, request.random)
                    clustering = lloyd(points, centres, request.most_steps, tolerance, bar.update, request.labeller)
                except SumOverflow:
                    self._check_scale(math.inf)
                    raise
                its_inertia = points.inertia(clustering.labels, clustering.centres)
                if request.verbose:
                    bar.total = clustering.steps
                    bar.set_postfix(inertia=float(its_inertia))
            if best is None or float(its_inertia) < float(least):
                best, least = clustering, its_inertia
        assert best
        used = len(points.xp.unique(best.labels)) if best.met_empty_clusters else request.clusters
        return Fitted(best.centres, best.labels, least, best.steps, used)
