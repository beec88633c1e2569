"""Every example of the manual runs, or is checked as far as it can be here."""

import ast
import os
import re
import shlex
import shutil

import diffusers
import pytest
import torch
import transformers
from safetensors.torch import save_file

import weightd
from support.daemon import BIN, ROOT
from support.deployment import documented, run
from support.manual import PAGES, blocks

# The commands that do not run here, and why. Their syntax and the files that they name are checked.
NOT_RUN = {
    r"scripts/(demo|test|setup)": "it sets up the checkout that runs this test",
    r"(\w+=\$\()?scripts/": "it builds or measures for minutes",
    r"python3 -m venv|source \S+/activate|pip install": "tests/packaging installs the wheel",
    r"cmake ": "tests/packaging builds and runs the program",
    r"sudo ": "it needs root, and changes the machine",
    r"(\w+=\S+ )?docker ": "it needs a container engine; see scripts/image",
    r"helm |kubectl ": "it needs a cluster; see scripts/check-deploy",
    r"tar .*weightd-gpu|weightd-gpu/run": "it needs a GPU",
}


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """Tiny checkpoints under the names that the manual uses. A folder wins over a Hub id."""
    root = tmp_path_factory.mktemp("samples")
    sizes = {"vocab_size": 8, "hidden_size": 64, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=32, num_key_value_heads=8)
    llama = transformers.LlamaForCausalLM(config)
    for name in "Llama-3.1-8B", "models/llama", "openai-community/gpt2", "distilbert/distilgpt2":
        llama.save_pretrained(root / name)
    shutil.copy(root / "models/llama/model.safetensors", root)
    torch.save(llama.state_dict(), root / "model.ckpt")
    fused = {"qkv_proj.weight": torch.ones(96, 4), "gate_up_proj.weight": torch.ones(8, 4)}
    save_file(fused, root / "fused.safetensors")
    unet = diffusers.UNet2DModel(
        block_out_channels=(8,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        norm_num_groups=4,
    )
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained(root / "models/flux")
    weightd.hub.export_folder_as_dduf(root / "flux.dduf", root / "models/flux")
    return root


@pytest.fixture
def workspace(samples, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(samples, tmp_path / "workspace"))
    return tmp_path / "workspace"


@pages_with("python")
def test_the_python_examples_run(daemon, workspace, page):
    """Without a GPU, those that ask for one run on the host. tests/gpu has the same calls."""
    calls = re.findall(r"`(weightd\.[\w.]+from_pretrained\(.*?\))`", page.read_text())
    for example in blocks(page, "python") + calls:
        if not torch.cuda.is_available():
            example = re.sub(r'"cuda(:\d)?"', '"cpu"', example)
        given = {
            "weightd": weightd,
            "rank": 1,
            "path": "Llama-3.1-8B",
            "folder_or_dduf": "flux.dduf",
            "model": torch.nn.Linear(2, 2),
            "model_class": transformers.AutoModelForCausalLM,
            "AutoModelForCausalLM": transformers.AutoModelForCausalLM,
        }
        exec(compile(example, page.name, "exec"), given)
    assert daemon.stats()["source_bytes_read"] > 0


def test_the_example_of_each_rule_applies(daemon, tmp_path):
    rules = re.findall(r"^\| `(\{.*?\})` \|", (ROOT / "docs/layouts.md").read_text(), re.M)
    assert len(rules) == 7
    for number, rule in enumerate(map(ast.literal_eval, rules)):
        patterns = next(iter(rule.values()))
        stored = {
            pattern.replace("...", "a.").replace("*", "w").replace("#", "0"): torch.ones(2, 4, 6)
            for pattern in ([patterns] if isinstance(patterns, str) else patterns)
        }
        save_file(stored, path := tmp_path / str(number))
        served = weightd.load_file(path, layout=[rule])
        assert sum(map(torch.sum, served.values())) == 48 * len(stored)
        assert [(n, t.shape) for n, t in served.items()] != [(n, (2, 4, 6)) for n in stored]


def check_without_running(command):
    assert any(re.match(start, command) for start in NOT_RUN), f"nothing runs: {command}"
    run("bash", "-n", "-c", command)
    words = shlex.join(shlex.split(command, comments=True))
    for path in re.findall(r"\b(?:deploy|scripts)/[\w./-]+", words):
        assert (ROOT / path).exists(), path
        assert not path.startswith("scripts/") or os.access(ROOT / path, os.X_OK), path
    for stage in re.findall(r"docker build .*--target (\w+)", words):
        assert re.search(rf"^FROM .* AS {stage}$", (ROOT / "Dockerfile").read_text(), re.M)


@pages_with("sh")
def test_the_commands_run_or_have_a_reason_not_to(daemon, workspace, page):
    env = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}", "TMPDIR": str(workspace)}
    for block in blocks(page, "sh"):
        script = ""
        for command in block.replace("\\\n", "").splitlines():
            if command.startswith(("weightctl ", "export ")):
                script += command.replace(" /models/", " models/") + "\n"
            elif command and not command.startswith("#"):
                check_without_running(command)
        script = re.sub(r"(?<=WEIGHTD_SOCKET=)\S+", daemon.socket, script)
        run("bash", "-euc", script, env=env)


def test_the_service_listens_where_the_manual_says():
    (socket,) = re.findall(r"export WEIGHTD_SOCKET=(\S+)", (ROOT / "docs/deploy.md").read_text())
    assert any(socket in file.read_text() for file in (ROOT / "deploy/systemd").iterdir())


@pages_with("toml")
def test_the_example_configs_are_taken(start_daemon, workspace, page):
    (config,) = blocks(page, "toml")
    (workspace / "weightd.toml").write_text(config.replace("/models/", f"{workspace}/models/"))
    assert start_daemon("--config", "weightd.toml").stats()["host_budget_bytes"] == 64 * 2**30
    assert weightd.load_file("llama").keys() == weightd.load_file("models/llama").keys()


@pytest.mark.parametrize("language", ["cpp", "cmake"])
def test_the_only_cpp_program_is_the_one_that_the_packaging_tests_build(language):
    assert [block for page in PAGES for block in blocks(page, language)] == [documented(language)]


def test_no_block_is_in_a_language_that_nothing_checks():
    """A block with no language is a program's output."""
    found = {name for page in PAGES for name in re.findall(r"```(\w+)", page.read_text())}
    assert found <= {"python", "sh", "toml", "cpp", "cmake"}
