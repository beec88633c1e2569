"""transformers, the hub helpers and JAX on a GPU. They need hardware."""

import pytest

from support.checkpoints import save_random

pytestmark = pytest.mark.hardware


def test_a_transformers_model_has_the_logits_of_a_plain_load(daemon, start_worker, tmp_path):
    pytest.importorskip("transformers")
    code = """
        import torch
        from transformers import LlamaConfig, LlamaForCausalLM
        config = LlamaConfig(vocab_size=512, hidden_size=256, intermediate_size=512,
                             num_hidden_layers=2, num_attention_heads=4)
        LlamaForCausalLM(config).save_pretrained(sys.argv[1])
        plain = LlamaForCausalLM.from_pretrained(sys.argv[1]).to("cuda")
        before = torch.cuda.memory_allocated()
        shared = weightd.transformers.from_pretrained(LlamaForCausalLM, sys.argv[1], "cuda")
        say((torch.cuda.memory_allocated() - before) / before)
        tokens = torch.arange(32, device="cuda")[None]
        say(torch.equal(shared(tokens).logits, plain(tokens).logits))
    """
    worker = start_worker(code, tmp_path / "llama")
    assert worker.hear() < 0.05, "the parameters were copied"
    assert worker.hear()


def test_the_hub_helpers_load_private_copies(daemon, start_worker, tmp_path):
    code = """
        import torch
        from weightd import hub
        hub.save_torch_model(saved := torch.nn.Linear(4, 4), sys.argv[1])
        for _ in range(2):
            state = hub.load_state_dict_from_file(f"{sys.argv[1]}/model.safetensors", "cuda")
            model = torch.nn.Linear(4, 4).to("cuda")
            hub.load_torch_model(model, sys.argv[1], map_location="cuda")
            for weight in (state["weight"], model.weight.data):
                say([weight.device.type, torch.equal(weight.cpu(), saved.weight)])
                weight.zero_()
            torch.cuda.synchronize()
    """
    worker = start_worker(code, tmp_path)
    assert [worker.hear() for _ in range(4)] == [["cuda", True]] * 4


def test_the_hub_helpers_save_what_queued_kernels_write(start_worker, tmp_path):
    code = """
        import safetensors.torch, torch
        from weightd import hub
        state = {"large": torch.randn(3000, 3000), "turned": torch.randn(5, 7).T}
        negated = {name: tensor.to("cuda").neg() for name, tensor in state.items()}
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**9)
            hub.save_torch_state_dict({name: t.neg_() for name, t in negated.items()}, sys.argv[1])
        saved = safetensors.torch.load_file(f"{sys.argv[1]}/model.safetensors")
        say({name: torch.equal(tensor, state[name]) for name, tensor in saved.items()})
    """
    assert start_worker(code, tmp_path).hear() == {"large": True, "turned": True}


def test_jax_computes_on_shared_weights(daemon, start_worker, tmp_path):
    code = """
        try:
            import jax
            jax.devices("cuda")
        except (ImportError, RuntimeError):
            sys.exit(say(None))
        state = weightd.load_file(sys.argv[1], "cuda", framework="jax")
        say([int(array.max()) for array in state.values()])
        say(weightd.stats()["gpu_held_bytes"])
    """
    state = save_random(tmp_path / "model")
    frugal = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    worker = start_worker(code, tmp_path / "model", env=frugal)
    if (maxima := worker.hear()) is None:
        pytest.skip("no JAX for CUDA")
    assert maxima == [array.max() for array in state.values()]
    assert worker.hear() >= sum(array.nbytes for array in state.values()), "JAX copied them"
