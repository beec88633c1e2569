"""weightd.cached: one worker builds, and the others attach."""

import numpy
import pytest
import torch

import weightd
from support.checkpoints import assert_same, random_state, save_random
from support.daemon import wait_until

BUILDER = """
    import numpy
    def build():
        say("building")
        wait()
        return {"t": numpy.full(2**20, os.getpid())}
    state = weightd.cached("merged", build, sources=[sys.argv[1]], framework="numpy")
    say(int(state["t"][-1]))
    wait()
"""


class Builds:
    def __init__(self):
        self.count = 0

    def __call__(self):
        self.count += 1
        return random_state(seed=self.count)


@pytest.fixture
def source(tmp_path):
    save_random(tmp_path / "source")
    return tmp_path / "source"


def cached(key, build, *sources):
    return weightd.cached(key, build, sources=sources, framework="numpy")


def start_waiters(daemon, start_worker, source, count):
    builder = start_worker(BUILDER, source)
    assert builder.hear() == "building"
    waiters = [start_worker(BUILDER, source) for _ in range(count)]
    wait_until(lambda: daemon.stats()["sessions"] == count + 2)
    return builder, waiters


def test_one_worker_builds_and_the_others_attach(daemon, start_worker, source):
    builder, waiters = start_waiters(daemon, start_worker, source, 2)
    builder.resume()
    assert {worker.hear() for worker in [builder, *waiters]} == {builder.pid}
    assert daemon.shared_memory_bytes() == 8 * 2**20
    assert [(row["model"], len(row["holders"])) for row in daemon.ps()] == [("cached:merged", 3)]


def test_another_worker_takes_over_from_a_builder_that_dies(daemon, start_worker, source):
    builder, (waiter,) = start_waiters(daemon, start_worker, source, 1)
    builder.kill()
    assert waiter.hear() == "building"
    waiter.resume()
    assert waiter.hear() == waiter.pid


def test_another_key_a_changed_source_or_an_eviction_builds_again(daemon, source):
    build = Builds()
    assert_same(cached("a", build, source), random_state(seed=1))
    assert_same(cached("a", build, source), random_state(seed=1))
    assert_same(cached("b", build, source), random_state(seed=2))
    save_random(source, seed=9)
    assert_same(cached("a", build, source), random_state(seed=3))
    daemon.ctl("evict", "cached:a")
    assert_same(cached("a", build, source), random_state(seed=4))


def test_every_file_of_a_source_folder_counts(daemon, source):
    build = Builds()
    cached("a", build, source.parent)
    (source.parent / "adapter_config.json").write_text("{}")
    assert_same(cached("a", build, source.parent), random_state(seed=2))


def test_a_source_that_changes_during_the_build_is_an_error(daemon, source):
    def build():
        source.write_bytes(b"else")
        return random_state()

    with pytest.raises(weightd.CheckpointChangedError):
        cached("a", build, source)


def test_the_builds_own_exception_comes_through_and_frees_the_key(daemon):
    with pytest.raises(ZeroDivisionError):
        cached("a", lambda: 1 / 0)
    for result in ([1], {"t": "text"}):
        with pytest.raises(ValueError, match=r"dictionary|cannot be used"):
            cached("a", lambda result=result: result)
    assert_same(cached("a", Builds()), random_state(seed=1))


def test_torch_tensors_keep_their_values_and_ties(daemon):
    weight = torch.nn.Parameter(torch.arange(12.0).reshape(3, 4).bfloat16())
    built = {"a": weight, "tied": weight, "view": weight.T, "one": weight[1, 1], "none": weight[:0]}
    for build in (lambda: built, pytest.fail):
        state = weightd.cached("key", build)
        assert sorted(state) == sorted(built)
        assert all(torch.equal(state[name], tensor) for name, tensor in built.items())
        assert state["a"] is state["tied"]
    assert numpy.array_equal(weightd.cached("key", None, framework="np")["one"], 5)


def test_a_link_that_moves_during_the_build_poisons_no_key(daemon, source, tmp_path):
    save_random(tmp_path / "other", seed=1)
    link = tmp_path / "current"

    def point_at(target):
        link.unlink(missing_ok=True)
        link.symlink_to(target)

    def build():
        point_at(tmp_path / "other")
        return weightd.load_file(link, framework="numpy")

    point_at(source)
    with pytest.raises(weightd.CheckpointChangedError):
        cached("a", build, link)
    point_at(source)
    assert_same(cached("a", random_state, link), random_state())


def test_a_change_at_any_depth_of_a_source_folder_builds_again(daemon, tmp_path):
    nested = tmp_path / "adapters/first"
    nested.mkdir(parents=True)
    (nested / "circle").symlink_to(tmp_path)
    (tmp_path / ".cache").mkdir()
    save_random(nested / "weights")
    build = Builds()
    held = cached("merged", build, tmp_path)
    (tmp_path / ".cache/lock").touch()
    assert_same(cached("merged", build, tmp_path), held)
    save_random(nested / "weights", seed=1)
    cached("merged", build, tmp_path)
    assert build.count == 2


@pytest.mark.parametrize("link", ["a", "current", "z"])
def test_a_moved_link_or_a_renamed_folder_among_the_sources_builds_again(daemon, tmp_path, link):
    for version in "v1", "v2":
        (tmp_path / version).mkdir()
        save_random(tmp_path / version / "weights")
    (tmp_path / link).symlink_to("v1")
    build = Builds()
    cached("merged", build, tmp_path)
    (tmp_path / link).unlink()
    (tmp_path / link).symlink_to("v2")
    cached("merged", build, tmp_path)
    (tmp_path / "v1").rename(tmp_path / "v1.off")
    cached("merged", build, tmp_path)
    assert build.count == 3


def test_a_build_may_import_from_a_folder_of_many_files(daemon, start_worker, tmp_path):
    for number in range(600):
        (tmp_path / f"part_{number}.py").touch()
    code = """
        import numpy, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        sys.path.insert(0, sys.argv[1])
        sys.dont_write_bytecode = False
        def build():
            import part_0
            return {"t": numpy.ones(2)}
        say(weightd.cached("key", build, sources=[sys.argv[1]], framework="numpy")["t"].tolist())
    """
    assert start_worker(code, tmp_path).hear() == [1, 1]
    assert (tmp_path / "__pycache__").exists()
