"""The autotuner's choices and its file, with a clock that needs no GPU."""

import json
import signal
import subprocess
import sys

import pytest

import cupymix
from cupymix._cuda import autotune, tuning_file
from tests.support import ROOT

QUESTION = autotune.Question("A card", "sum", (7, "FLOAT16"))
PLANS = [(1, 1), (2, 8), (4, 4)]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPYMIX_TUNING_FILE", str(tmp_path / "new" / "tuning.json"))
    monkeypatch.setattr(autotune, "mean_milliseconds", lambda run: run())
    return tmp_path / "new" / "tuning.json"


def choose(question=QUESTION, plans=PLANS):
    """The choice, and the plans that were timed."""
    timed = []
    return autotune.choose(question, plans, plans[0], lambda plan: timed.append(plan) or abs(plan[0] - 2)), timed


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())


def test_plans_are_timed_once_and_only_when_asked(path):
    assert choose() == ((1, 1), [])
    with cupymix.autotune():
        assert choose(plans=PLANS[:1]) == ((1, 1), [])
        assert not path.exists()
        assert choose() == ((2, 8), PLANS)
        assert choose() == ((2, 8), [])
    autotune._winners.cache_clear()
    assert choose() == ((2, 8), [])
    assert choose(QUESTION._replace(card="Another")) == choose(QUESTION._replace(key=(8,))) == ((1, 1), [])


def test_a_decision_is_remembered_until_tuning_or_another_file_may_change_it(path, monkeypatch):
    made = []

    def decision():
        return autotune.remembered("key", lambda: made.append(choose()[0]) or made[-1])

    assert (decision(), decision(), made) == ((1, 1), (1, 1), [(1, 1)])
    with cupymix.autotune():
        assert decision() == (2, 8)
    assert decision() == (2, 8)
    monkeypatch.setenv("CUPYMIX_TUNING_FILE", str(path.with_name("other.json")))
    assert decision() == (1, 1)


def test_a_file_of_version_1_is_read_with_its_fallback_card_and_without_stale_plans(path):
    cards = {"A card": {"sum": {"7,FLOAT16": [9, 9], "8": [2, 8]}}, "*": {"sum": {"7,FLOAT16": [4, 4], "8": [4, 4]}}}
    write(path, {"version": 1, "cards": cards})
    assert (choose()[0], choose(QUESTION._replace(key=(8,)))[0]) == ((4, 4), (2, 8))


def test_a_plan_that_runs_out_of_memory_loses(path):
    def run(plan):
        if plan != 3:
            raise MemoryError
        return 1.0

    with cupymix.autotune():
        assert autotune.choose(QUESTION, [1, 2, 3], 1, run) == 3
        assert autotune.choose(QUESTION._replace(key=(8,)), [1, 2], 2, run) == 2


def test_variables_turn_off_saving_and_turn_on_printing(path, monkeypatch, capsys):
    monkeypatch.setenv("CUPYMIX_TUNING_SAVE", "0")
    monkeypatch.setenv("CUPYMIX_TUNING_VERBOSE", "1")
    with cupymix.autotune():
        assert choose()[0] == (2, 8)
    assert not path.exists()
    assert "[4, 4]: 2.0000 ms" in capsys.readouterr().err


@pytest.mark.parametrize(
    "content",
    [b"", b'{"version": 1, "car', b"\xff\x00\x01", b"[" * 10**5, [], {"version": 1, "cards": {"a": 1}}],
    ids=range(6),
)
def test_a_damaged_file_costs_a_warning_and_is_set_aside(path, content):
    write(path, content)
    damaged = path.read_bytes()
    with pytest.warns(RuntimeWarning, match="cannot read"), cupymix.autotune():
        assert choose()[0] == (2, 8)
    assert tuning_file.load(path) == {"A card": {"sum": {"7,FLOAT16": [2, 8]}}}
    assert path.with_suffix(".json.damaged").read_bytes() == damaged


@pytest.mark.parametrize("obstacle", ["newer", "read-only", "no folder"])
def test_a_file_that_cannot_be_saved_costs_a_warning_and_stays_whole(path, obstacle, monkeypatch):
    if obstacle == "no folder":
        path.parent.touch()
    else:
        write(path, {"version": 2 if obstacle == "newer" else 1, "cards": {}})
        monkeypatch.setattr(tuning_file.os, "access", lambda *_: obstacle != "read-only")
    with pytest.warns(RuntimeWarning) as caught, cupymix.autotune():
        assert choose()[0] == choose()[0] == (2, 8)
    assert "cannot save" in str(caught[-1].message)
    assert obstacle == "no folder" or json.loads(path.read_text())["cards"] == {}


def start(program, *arguments):
    setting = "import os, pathlib, sys\nfrom cupymix._cuda.tuning_file import save, tuning_path\n"
    return subprocess.Popen([sys.executable, "-c", setting + program, *arguments], cwd=ROOT)


def test_processes_that_save_at_once_lose_no_entry(path):
    program = "for key in range(40): save(tuning_path(), 'card', sys.argv[1], str(key), key)"
    assert [process.wait() for process in [start(program, name) for name in "abc"]] == [0] * 3
    assert tuning_file.load(path) == {"card": {name: {str(key): key for key in range(40)} for name in "abc"}}


def test_a_process_that_is_killed_while_saving_leaves_the_old_file_and_no_lock(path):
    tuning_file.save(path, "card", "sum", "old", 1)
    program = (
        "pathlib.Path.write_text = lambda self, *_, **__: (self.write_bytes(b'{'), os.kill(os.getpid(), 9))\n"
        "save(tuning_path(), 'card', 'sum', 'lost', 2)"
    )
    assert start(program).wait() == -signal.SIGKILL
    tuning_file.save(path, "card", "sum", "new", 3)
    assert tuning_file.load(path) == {"card": {"sum": {"old": 1, "new": 3}}}
