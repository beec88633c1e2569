"""Tensors that a caller passes in, and writes to those that it was given."""

import numpy
import pytest
import safetensors
import torch
from safetensors.torch import save_file
from torch._subclasses import FakeTensorMode

import weightd
from weightd import hub

pytestmark = pytest.mark.usefixtures("daemon")


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return wrapper()


def wrapper():
    return torch.Tensor._make_wrapper_subclass(Wrapper, (4,))


def fake():
    return FakeTensorMode().from_tensor(torch.zeros(4))


def meta():
    return torch.zeros(4, device="meta")


def functional():
    return torch._to_functional_tensor(torch.zeros(4))


def freed():
    view = torch.zeros(12)[4::2]
    view.untyped_storage().resize_(0)
    return view


@pytest.fixture
def model(tmp_path):
    values = torch.arange(1.0, 5.0)
    save_file({"real": values, "complex": values * 1j}, tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
@pytest.mark.parametrize("make", [wrapper, fake, meta, functional, freed])
def test_a_tensor_without_memory_is_refused(model, tmp_path, make):
    with pytest.raises(ValueError, match="no dense memory"):
        weightd.open(model).load_into("real", make())
    with pytest.raises(ValueError, match="no dense memory"):
        weightd.cached("key", lambda: {"t": make()})
    with pytest.raises((ValueError, RuntimeError)):
        hub.save_torch_state_dict({"t": make()}, tmp_path)


def test_lazy_conjugates_and_negations_are_never_taken_for_their_memory(model):
    lazy = {"complex": (torch.ones(4) * 1j).conj(), "real": (torch.ones(4) * 1j).conj().imag}
    for name, tensor in lazy.items():
        with pytest.raises(ValueError, match="conjugated or negated"):
            weightd.open(model).load_into(name, tensor)
    built = weightd.cached("key", lambda: lazy)
    assert (built["complex"].tolist(), built["real"].tolist()) == ([-1j] * 4, [-1] * 4)


READS = {
    "tensor": lambda file: file.get_tensor("real"),
    "slice": lambda file: file.get_slice("real")[1:],
    "all": lambda file: file.get_tensors()["real"],
}


@pytest.mark.parametrize("framework", ["np", "pt"])
@pytest.mark.parametrize("first", READS)
@pytest.mark.parametrize("later", READS)
def test_safe_open_shows_a_write_where_the_reference_does(model, framework, first, later):
    def after_writes(module):
        with module.safe_open(model, framework) as file:
            given = []
            for read in (first, later, later):
                given.append(READS[read](file))
                given[-1] += 10
            return [numpy.asarray(tensor).tolist() for tensor in given]

    assert after_writes(weightd) == after_writes(safetensors)
