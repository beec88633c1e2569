"""Budgets, pins, streaming, equal content and named models."""

import os
import pty
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from safetensors.numpy import save_file

import weightd
from support.checkpoints import MIB, assert_same, random_state, save_random
from support.daemon import BIN, wait_until


def load(path, **options):
    return weightd.load_file(path, framework="numpy", **options)


def stat(name):
    return weightd.stats()[name]


@pytest.fixture
def models(tmp_path):
    """Three of 10 MiB, of which a tight daemon fits one."""
    return {tmp_path / name: save_random(tmp_path / name, 10, seed=ord(name)) for name in "abc"}


@pytest.fixture
def tight(start_daemon):
    return start_daemon("--host-budget", "16MiB", "--lease-wait", "0.1")


def test_idle_models_make_room_and_the_budget_holds(tight, models):
    for path in [*models, *models]:
        assert_same(load(path), models[path])
        assert tight.shared_memory_bytes() == stat("host_resident_bytes") <= 16 * MIB
    assert "eviction: " in tight.log()


def test_a_refusal_names_the_budget_the_need_and_the_holder(tight, models):
    first, second, _ = models
    held = load(first)
    with pytest.raises(weightd.OutOfMemoryError) as raised:
        load(second)
    for words in ("16.0 MiB (--host-budget)", "needs 10.0 MiB", f"pid {os.getpid()}", str(second)):
        assert words in str(raised.value)
    assert_same(held, models[first])
    assert stat("host_resident_bytes") == 10 * MIB


def test_a_request_waits_for_a_lease_to_end(start_daemon, models):
    start_daemon("--host-budget", "16MiB", "--lease-wait", "20")
    first, second, _ = models
    held = load(first)
    threading.Timer(0.2, held.clear).start()
    assert_same(load(second), models[second])


def test_large_requests_take_turns_and_never_hold_half_each(start_daemon, models):
    start_daemon("--host-budget", "16MiB", "--lease-wait", "60")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda path: assert_same(load(path), models[path]), [*models] * 5))


@pytest.mark.parametrize("ahead", [0, 5, 1000])
def test_a_checkpoint_of_four_budgets_streams_in_one_read(tight, tmp_path, ahead):
    expected = save_random(tmp_path / "model", 128, MIB // 2)
    with weightd.open(tmp_path / "model", framework="numpy") as checkpoint:
        with pytest.raises(weightd.OutOfMemoryError, match="mapped"):
            checkpoint.load_all()
        names = checkpoint.names()
        for position, name in enumerate(names):
            checkpoint.prefetch(names[position + 1 : position + 1 + ahead])
            assert numpy.array_equal(checkpoint.get(name), expected[name])
            checkpoint.release(name)
    # The first get may overtake a prefetch that began with it.
    assert 64 * MIB <= stat("source_bytes_read") <= 68 * MIB
    assert_same(load(tmp_path / "model", placement="mapped"), expected)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_scan_spares_a_model_in_use(start_daemon, tmp_path, streamed):
    start_daemon("--host-budget", "96MiB")
    save_random(tmp_path / "hot", 32, seed=100)
    for _ in range(3):
        load(tmp_path / "hot")
    for seed in range(24):
        save_random(tmp_path / "once", 8, seed=seed)
        with weightd.open(tmp_path / "once", framework="numpy") as checkpoint:
            if not streamed:
                checkpoint.load_all()
            for name in checkpoint.names():
                checkpoint.get(name)
                checkpoint.release(name)
    before = stat("source_bytes_read")
    load(tmp_path / "hot")
    assert stat("source_bytes_read") == before


def test_what_was_built_outlasts_what_is_only_read(start_daemon, tmp_path):
    start_daemon("--host-budget", "16MiB")
    for seed in range(4):
        save_random(tmp_path / str(seed), seed=seed + 1)
    for _ in range(3):
        for seed in range(4):
            load(tmp_path / str(seed))
        weightd.cached("built", random_state, framework="numpy")
    for _ in range(5):
        for seed in range(4):
            load(tmp_path / str(seed))
        weightd.cached("built", pytest.fail, framework="numpy")


def test_a_prefetch_gives_way_to_a_get(tight, models):
    first, second, _ = models
    with weightd.open(first, framework="numpy") as waiting:
        waiting.prefetch(waiting.names())
        assert_same(load(second), models[second])
        assert_same(waiting.load_all(), models[first])


def test_a_pin_holds_until_unpin(tight, models):
    first, second, _ = models
    tight.ctl("pin", first)
    assert "kept 10.0 MiB" in tight.ctl("evict", first).stdout
    with pytest.raises(weightd.OutOfMemoryError, match="the pin on"):
        load(second)
    assert [(row["model"], row["pinned"]) for row in tight.ps()] == [(str(first), True)]
    first.unlink()
    tight.ctl("unpin", first)
    assert "freed 10.0 MiB" in tight.ctl("evict", tight.ps()[0]["id"]).stdout
    assert (tight.ps(), tight.shared_memory_bytes()) == ([], 0)
    assert "weightctl ps" in tight.ctl("unpin", "absent", check=False).stderr


def test_ps_shows_place_size_holders_and_idle_time(daemon, models):
    first, second, third = models
    held = load(first)
    assert "10 tensors, 10.0 MiB" in daemon.ctl("load", second).stdout
    with weightd.open(third, placement="mapped"):
        rows = daemon.ps()
        table = daemon.ctl("ps").stdout.splitlines()
    assert [row["place"] for row in rows] == ["host", "host", "mapped"]
    assert [row["resident_bytes"] for row in rows[:2]] == [10 * MIB] * 2
    assert rows[0]["holders"] == [f"pid {os.getpid()} (uid {os.getuid()})"]
    assert (rows[0]["idle_seconds"], rows[1]["holders"]) == (0, [])
    assert rows[1]["idle_seconds"] > 0
    assert table[0].split() == ["ID", "MODEL", "PLACE", "SIZE", "HOLDERS", "PINNED", "IDLE"]
    assert table[1].split()[1:] == [str(first), "host", "10.0", "MiB", "1", "no", "-"]
    assert_same(held, models[first])


def test_load_draws_a_bar_only_on_a_terminal(daemon, models):
    first, second, _ = models
    assert daemon.ctl("load", first).stderr == ""
    screen, terminal = pty.openpty()
    subprocess.run([BIN / "weightctl", "load", second], stderr=terminal, check=True)
    assert b"100% of 10.0 MiB" in os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)


def test_a_copy_at_another_path_needs_no_room(tight, models, tmp_path):
    first, *_ = models
    held = load(first)
    copy = load(shutil.copy(first, tmp_path / "copy"))
    assert tight.shared_memory_bytes() == stat("host_resident_bytes") == 10 * MIB
    copy["layer.000"][:] = 0
    assert_same(held, models[first])


def test_a_component_is_stored_once_across_and_within_pipelines(daemon, tmp_path):
    def pipeline(name, **seeds):
        for component, seed in seeds.items():
            (tmp_path / name / component).mkdir(parents=True)
            (tmp_path / name / component / "config.json").write_text("{}")
            save_random(tmp_path / name / component / "model.safetensors", seed=seed)
        index = ",".join(f'"{component}": ["a", "b"]' for component in seeds)
        (tmp_path / name / "model_index.json").write_text(f"{{{index}}}")
        return load(tmp_path / name)

    first = pipeline("first", text_encoder=1, text_encoder_2=1, unet=2)
    assert daemon.shared_memory_bytes() == 8 * MIB
    pipeline("second", text_encoder=1, unet=3)
    assert daemon.shared_memory_bytes() == stat("host_resident_bytes") == 12 * MIB
    first["text_encoder/layer.000"][:] = 0
    assert numpy.array_equal(first["text_encoder_2/layer.000"], random_state(seed=1)["layer.000"])


@pytest.mark.parametrize("position", [0, 100_003, -1])
def test_one_different_element_keeps_models_apart(daemon, tmp_path, position):
    state = save_random(tmp_path / "base")
    base = load(tmp_path / "base")
    state["layer.003" if position < 0 else "layer.000"][position] += 1
    save_file(state, tmp_path / "tuned")
    assert_same(load(tmp_path / "tuned"), state)
    assert_same(base, random_state())


@pytest.mark.parametrize("placement", ["sealed", "mapped"])
def test_a_name_follows_its_file_while_holders_keep_theirs(start_daemon, tmp_path, placement):
    old = save_random(tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text("{}")
    start_daemon("--model", f"org/tiny={tmp_path}")
    with weightd.open("org/tiny", framework="numpy", placement=placement) as earlier:
        assert earlier.files["config.json"].read_text() == "{}"
        new = save_random(tmp_path / "model.safetensors", seed=1)
        assert_same(load("org/tiny", placement=placement), new)
        assert_same(earlier.load_all(), old)
    with pytest.raises(FileNotFoundError, match="org/other"):
        load("org/other")


def test_configured_models_are_loaded_and_a_pin_moves_to_the_new_version(
    start_daemon, models, tmp_path
):
    first, second, third = models
    (tmp_path / "weightd.toml").write_text(
        f'model = ["a={first}", "b={second}", "c={third}", "d=/absent"]\n'
        'pin = ["a=cpu"]\npreload = ["b", "d"]\n'
    )
    daemon = start_daemon("--config", tmp_path / "weightd.toml")
    wait_until(lambda: "/absent" in daemon.log())
    expected = [("a", True), ("b", False)]
    wait_until(lambda: [(row["model"], row["pinned"]) for row in daemon.ps()] == expected)
    new = save_random(first, 2, seed=9)
    assert_same(load("a"), new)
    wait_until(lambda: [r["resident_bytes"] for r in daemon.ps() if r["pinned"]] == [2 * MIB])


def test_copies_that_load_at_once_need_the_room_of_one(start_daemon, models, tmp_path):
    start_daemon("--host-budget", "16MiB", "--lease-wait", "1")
    first, *_ = models
    copies = [weightd.open(shutil.copy(first, tmp_path / n), framework="numpy") for n in "xyz"]
    with ThreadPoolExecutor(3) as pool:
        for state in pool.map(weightd.TensorsContainer.load_all, copies):
            assert_same(state, models[first])


def test_a_pin_belongs_to_its_model_and_not_to_a_copy(daemon, models, tmp_path):
    first, *_ = models
    daemon.ctl("pin", first)
    daemon.ctl("load", shutil.copy(first, tmp_path / "copy"))
    assert [row["pinned"] for row in daemon.ps()] == [True, False]


def test_safe_open_loops_over_a_file_larger_than_the_budget(tight, tmp_path):
    expected = save_random(tmp_path / "model", 40)
    with weightd.safe_open(tmp_path / "model", "np") as file:
        for name, array in expected.items():
            assert numpy.array_equal(file.get_tensor(name), array)
        later = file.get_slice("layer.000")
    assert later[5] == expected["layer.000"][5]


def test_safe_open_holds_only_its_latest_tensor_among_threads(start_daemon, tmp_path):
    start_daemon("--host-budget", "256MiB")
    expected = save_random(tmp_path / "model", 12, 16 * MIB)
    with weightd.safe_open(tmp_path / "model", "pt") as file, ThreadPoolExecutor(4) as pool:
        firsts = pool.map(lambda name: file.get_tensor(name)[0].item(), expected)
        assert list(firsts) == [array[0] for array in expected.values()]
        assert stat("leases") == 1


def test_safe_open_loops_over_tensors_that_fit_only_one_at_a_time(start_daemon, tmp_path):
    start_daemon("--host-budget", "32MiB", "--lease-wait", "0")
    expected = save_random(tmp_path / "model", 3, 20 * MIB)
    with weightd.safe_open(tmp_path / "model", "pt") as file:
        for name, array in expected.items():
            assert (file.get_tensor(name).numpy() == array).all()
