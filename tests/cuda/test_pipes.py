"""Blocks reach the GPU and come back whole, however its streams happen to run."""

import sys

import numpy as np
import pytest

from cupymix._cuda import pipes
from cupymix._cuda.pipes import Downloads, Uploads
from tests.support.lazy_cuda import lazy_cupy

MATRIX = np.arange(23 * 6.0).reshape(23, 6)


@pytest.fixture(params=[(False, False), (False, True), (True, False)], ids=["lazy", "eager_copies", "eager_kernels"])
def stream(request, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy := lazy_cupy(*request.param))
    return cupy.cuda.get_current_stream()


@pytest.mark.parametrize("rows", [1, 2, 12, 23])
@pytest.mark.parametrize("matrix", [MATRIX, np.asfortranarray(MATRIX), MATRIX[::-1, ::2].astype(">f8")])
def test_each_upload_is_whole_for_the_work_that_uses_it(stream, matrix, rows):
    blocks, seen = [matrix[top : top + rows] for top in range(0, len(matrix), rows)], {}
    with Uploads(blocks[0].size, np.dtype(float)) as uploads:
        uploads.visit(blocks, lambda number, copy: stream.queue(lambda: seen.update({number: copy.tolist()})))
    assert seen == {number: block.tolist() for number, block in enumerate(blocks)}


@pytest.mark.parametrize("part_bytes", [2**20, 2**25])
def test_blocks_that_several_threads_fill_arrive_whole(stream, part_bytes, monkeypatch):
    monkeypatch.setattr(pipes, "_PART_BYTES", part_bytes)
    monkeypatch.setattr(pipes, "THREADS", 8)
    blocks, seen = list(np.arange(11 * 700 * 500.0).reshape(11, 700, 500)), []
    with Uploads(blocks[0].size, np.dtype(float)) as uploads:
        uploads.visit(blocks, lambda _, copy: stream.queue(lambda: seen.append(copy.copy())))
    assert np.array_equal(seen, blocks)


def test_an_error_in_the_work_reaches_the_caller_after_the_copies_have_ended(stream):
    def use(number, _):
        stream.queue(lambda: 1)
        return 1 / (number - 2)

    with pytest.raises(ZeroDivisionError), Uploads(6, np.dtype(float)) as uploads:
        uploads.visit(list(MATRIX[:, None]), use)
    assert all(each.done == len(each.work) for each in (stream, uploads._copies))


@pytest.mark.parametrize("order", ["C", "F"])
def test_each_download_and_its_mirror_hold_what_the_work_wrote(stream, order):
    out, mirror = np.zeros(MATRIX.shape, order=order), np.zeros(MATRIX.T.shape)
    with Downloads(12, np.dtype(float)) as downloads:
        for some in (slice(top, top + 2) for top in range(0, len(MATRIX), 2)):
            with downloads.filled(out[some], mirror[:, some]) as tile:
                stream.queue(lambda tile=tile, some=some: np.copyto(tile, MATRIX[some]))
        downloads.finish()
        assert out.tolist() == mirror.T.tolist() == MATRIX.tolist()


@pytest.mark.parametrize("block_bytes", [8, 150, 10**6])
@pytest.mark.parametrize(
    "to", [np.zeros((23, 6)), np.zeros((6, 23)).T, np.zeros((23, 12))[::-1, ::2]], ids=["C", "F", "strided"]
)
def test_a_download_in_blocks_arrives_whole(stream, to, block_bytes, monkeypatch):
    monkeypatch.setattr(pipes, "_LEAST_STAGED_BYTES", 0)
    monkeypatch.setattr(pipes, "_DOWNLOAD_BYTES", block_bytes)
    source, to[...] = sys.modules["cupy"].empty(MATRIX.shape, float), 0
    stream.queue(lambda: np.copyto(source, MATRIX))
    pipes.download(source, to)
    assert np.array_equal(to, MATRIX)
