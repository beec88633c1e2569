"""A new worker, beside the other ways to share host memory."""

from bench import attach_peers, models
from bench.contenders import safetensors_load, weightd_load
from bench.harness import Bench, Contender, daemon, weightctl


def bench_attach(bench: Bench) -> None:
    path = models.llama_file(bench)
    load_file = Contender("`load_file`", safetensors_load, [path])
    [mapping] = attach_peers.measure_mapping(bench, path, load_file, forked=False)
    sharing = attach_peers.measure_sharing(bench, path, forked=False)
    with daemon():
        weightctl("load", path)
        [ours] = bench.measure(Contender("weightd", weightd_load, [path]))
    for peer in (*mapping, *sharing):
        bench.compare("attach, beside each peer", ours, peer, 2)
