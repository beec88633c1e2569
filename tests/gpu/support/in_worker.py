"""What a GPU test's worker starts with. Importing it makes a context on cuda:0."""

import hashlib

import weightd
from bench.cuda_driver import Gpu

MIB = 2**20
gpu = Gpu()


def load(path, device="cuda:0", **options):
    return weightd.load_file(path, device, framework="dlpack", **options)


def digest(tensor):
    if tensor.device == "cpu":
        return hashlib.sha256(tensor).hexdigest()
    return hashlib.sha256(gpu.read(tensor.data_ptr(), tensor.nbytes)).hexdigest()


def digests(state):
    return {name: digest(tensor) for name, tensor in state.items()}


def failure(call):
    """The name and the message of the exception that `call` raises."""
    try:
        call()
    except Exception as error:
        return type(error).__name__, str(error)
    return None, "it did not fail"


def leave_only(nbytes):
    """Fills the GPU as another program might. The daemon must have made its context by now.

    Leave some MiB beyond whole segments, since a GPU's page tables lie in its own memory.
    """
    gpu.allocate(gpu.free_bytes() - nbytes)
