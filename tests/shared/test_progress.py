import io
import threading

import pytest
from references import XB, yB

from jaxlin import svm
from jaxlin._arrays import progress
from jaxlin._arrays.progress import Progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr(progress, "TERMINAL_INTERVAL", 0)


def written(monkeypatch, stream, work):
    monkeypatch.setattr("sys.stderr", stream)
    work()
    return stream.getvalue()


def sweep():
    svm.fit(XB, yB, [1.0, 2.0, 3.0])


def test_a_long_call_shows_on_a_terminal_only(monkeypatch, impatient):
    assert "3/3" in written(monkeypatch, Terminal(), sweep)
    assert not written(monkeypatch, io.StringIO(), sweep)


def test_cross_validation_counts_its_folds(monkeypatch, impatient):
    text = written(monkeypatch, Terminal(), lambda: svm.cross_validate(XB, yB, [1.0, 2.0], folds=4))
    assert "cross-validation" in text and "4/4" in text and "/2" not in text


def test_a_call_within_the_delay_shows_nothing(monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 1e6)
    assert not written(monkeypatch, Terminal(), sweep)


def test_one_bar_at_a_time(monkeypatch, impatient):
    def work():
        with Progress("outer", 7) as outer:
            outer.advance()
            sweep()
            beside = threading.Thread(target=sweep)
            beside.start()
            beside.join()

    text = written(monkeypatch, Terminal(), work)
    assert "1/7" in text and "/3" not in text


def test_a_failure_frees_the_screen(monkeypatch, impatient):
    def work():
        with pytest.raises(ZeroDivisionError), Progress("outer", 7) as outer:
            outer.advance()
            raise ZeroDivisionError
        sweep()

    assert "3/3" in written(monkeypatch, Terminal(), work)
