"""Real kernels on shared weights. The driver double runs none, so these need hardware."""

import textwrap

import pytest
from gpu.support.workers import ask

pytestmark = pytest.mark.hardware

MODEL = """
import gc, safetensors.torch, torch
from gpu.support.torch_model import in_a_graph, on_a_side_stream, running_on
plain = running_on(safetensors.torch.load_file(sys.argv[1], "cuda"))
state = weightd.load_file(sys.argv[1], "cuda")
shared = running_on(state)
"""
COMPARE_WHEN_ASKED = """
    while True:
        say(torch.equal(shared(), plain()))
        input()
"""


@pytest.fixture
def model_worker(daemon, start_worker, tmp_path):
    """Its code has `shared` and `plain`, which run one model from weightd and from safetensors."""
    from gpu.support import torch_model

    path = torch_model.save(tmp_path / "model.safetensors")
    return lambda code: start_worker(MODEL + textwrap.dedent(code), path)


def test_four_workers_run_one_copy_with_the_logits_of_a_plain_load(daemon, model_worker):
    code = """
        ways = [lambda run: run(), on_a_side_stream, in_a_graph]
        say([torch.equal(way(shared), way(plain)) for way in ways])
        say(sum(tensor.nbytes for tensor in state.values()))
        wait()
    """
    workers = [model_worker(code) for _ in range(4)]
    assert [worker.hear() for worker in workers] == [[True] * 3] * 4
    nbytes, stats = workers[0].hear(), daemon.stats()
    assert stats["source_bytes_read"] == nbytes
    assert nbytes <= stats["gpu_resident_bytes"] < 1.5 * nbytes


def test_a_worker_keeps_computing_after_the_daemon_is_killed(daemon, model_worker):
    worker = model_worker(COMPARE_WHEN_ASKED)
    assert worker.hear()
    daemon.kill()
    assert ask(worker)


def test_a_worker_killed_in_mid_kernel_harms_no_other(model_worker):
    survivor = model_worker(COMPARE_WHEN_ASKED)
    code = """
        weight = state["0.weight"]
        tall = weight.repeat(16, 1)
        for _ in range(500):
            tall @ weight.T
        say(torch.cuda.current_stream().query())
        while True:
            tall @ weight.T
    """
    victim = model_worker(code)
    assert survivor.hear()
    assert victim.hear() is False, "its kernels were not running"
    victim.kill()
    assert ask(survivor)
    assert model_worker(COMPARE_WHEN_ASKED).hear()


def test_a_kernel_that_writes_to_shared_weights_faults_alone(model_worker):
    bystander = model_worker(COMPARE_WHEN_ASKED)
    code = """
        try:
            state["0.weight"].add_(1)
            torch.cuda.synchronize()
        except RuntimeError as error:
            say(str(error))
    """
    writer = model_worker(code)
    assert bystander.hear()
    assert "CUDA" in writer.hear()
    assert ask(bystander)


def test_kernels_queued_before_a_drop_read_the_right_weights(model_worker):
    code = """
        expected = state["0.weight"].clone()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**9)
            late = state["0.weight"].clone()
        del state, shared
        gc.collect()
        torch.cuda.synchronize()
        say(torch.equal(late, expected))
    """
    assert model_worker(code).hear()


def test_writable_tensors_and_load_into_work_on_torchs_streams(model_worker):
    code = """
        own = weightd.load_file(sys.argv[1], "cuda", writable=True)["0.weight"].zero_()
        torch.cuda.synchronize()
        say(bool(state["0.weight"].any()))
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10**8)
            own.fill_(1)
        weightd.open(sys.argv[1], "cuda").load_into("0.weight", own, stream)
        torch.cuda.synchronize()
        say(torch.equal(own, state["0.weight"]))
    """
    worker = model_worker(code)
    assert [worker.hear(), worker.hear()] == [True, True]


@pytest.mark.two_gpus
def test_torch_copies_a_shared_tensor_to_another_gpu(model_worker):
    code = """say(torch.equal(state["0.weight"].to("cuda:1").cpu(), state["0.weight"].cpu()))"""
    assert model_worker(code).hear()


def test_every_torch_dtype_equals_the_reference(daemon, start_worker, tmp_path):
    code = """
        import safetensors.torch, torch
        names = '''bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32
            float64 complex64 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz
            float8_e8m0fnu float4_e2m1fn_x2'''.split()
        stored = {"scalar": torch.tensor(1.5), "empty": torch.zeros(0, 3)}
        for name in names:
            raw = torch.randint(2 if name == "bool" else 256, (3, 40), dtype=torch.uint8)
            stored[name] = raw.view(getattr(torch, name))
        safetensors.torch.save_file(stored, sys.argv[1])
        def facts(tensor):
            raw = tensor.reshape(-1).view(torch.uint8).tolist()
            return [str(tensor.dtype), tensor.shape, str(tensor.device), raw]
        for load_file in (weightd.load_file, safetensors.torch.load_file):
            say({name: facts(tensor) for name, tensor in load_file(sys.argv[1], "cuda").items()})
    """
    worker = start_worker(code, tmp_path / "model.safetensors")
    assert worker.hear() == worker.hear()
