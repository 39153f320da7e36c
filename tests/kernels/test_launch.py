"""Threads change how soon a result comes, never the result."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from knowtrace.kernels import launch
from knowtrace.layers.lstm import LSTM
from knowtrace.layers.state import State
from knowtrace.layers.xlstm import XLSTM


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def training_pass():
    torch.manual_seed(0)
    layers = torch.nn.ModuleList([LSTM(64, 64), XLSTM(64, ["slstm", "mlstm"], dropout=0.1)])
    x, state = torch.randn(24, 64, 64), State(24, torch.device("cpu"))
    y = layers[1](layers[0](x, state), state)
    return [y, *torch.autograd.grad(y, list(layers.parameters()), x)]


def test_the_number_of_threads_changes_no_bit(threads):
    threads(1)
    alone = training_pass()
    threads(3)
    assert all(map(torch.equal, training_pass(), alone))


def test_python_threads_stand_in_for_openmp(threads, monkeypatch):
    threads(2)
    expected = training_pass()
    with monkeypatch.context() as patch:
        patch.setattr(ctypes, "CDLL", lambda path: object())
        team = launch._team.__wrapped__()
    monkeypatch.setattr(launch, "_team", lambda: team)
    assert all(map(torch.equal, training_pass(), expected))


def test_python_threads_can_share_a_layer():
    torch.manual_seed(0)
    layer, inputs = XLSTM(64, ["slstm", "mlstm"]), torch.randn(8, 12, 40, 64)

    @torch.inference_mode()
    def predict(x):
        return layer(x, State(len(x), x.device))

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(predict, inputs))
    assert all(map(torch.equal, together, map(predict, inputs)))
