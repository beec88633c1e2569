"""The contract, as a client written from the .proto files alone meets it."""

import mmap
import os
import random
import socket

import grpc
import numpy
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import weightd
from support.checkpoints import MIB, assert_same, save_random
from support.daemon import wait_until
from support.stock_client import StockClient

Code = grpc.StatusCode


@pytest.fixture
def client(daemon):
    with StockClient(daemon.socket) as client:
        yield client


@pytest.fixture
def model(tmp_path):
    return tmp_path / "model", save_random(tmp_path / "model")


def refusal(call, *arguments, **fields):
    with pytest.raises(grpc.RpcError) as raised:
        call(*arguments, **fields)
    return raised.value.code(), raised.value.details()


def test_a_stock_client_attaches_a_tensor(client, model):
    checkpoint = client.open(model[0])
    (page,) = client.call("ListManifest", checkpoint=checkpoint)
    tensors = page.tensors
    name = tensors.names[-tensors.name_lengths[-1] :].decode()
    kind, segment = page.kinds[tensors.kinds[-1]], tensors.segments[-1]
    assert (kind.dtype, kind.shape) == ("I32", [MIB // 4])
    leases, (size,) = client.acquire(checkpoint, [segment])
    with client.fetch(leases, segment) as file:
        memory = mmap.mmap(file.fileno(), size, mmap.MAP_PRIVATE)
        with pytest.raises(PermissionError):
            os.pwrite(file.fileno(), b"x", 0)
    array = numpy.frombuffer(memory, "i4", kind.shape[0], tensors.offsets[-1])
    assert numpy.array_equal(array, model[1][name])
    assert client.call("GetStats").leases == 1
    client.call("Release", handle=leases)
    assert client.call("GetStats").leases == 0


def test_a_short_manifest_comes_with_the_open(client, model):
    with open(model[0], "rb") as file:
        client.exchange([file.fileno()], offer={"handle": 1})
    opened = client.call("Open", handle=1, sources=[{"name": b"model"}])
    assert [opened.manifest] == client.call("ListManifest", checkpoint=1)


def test_one_packet_leases_segments_only_if_all_are_resident(client, tmp_path):
    save_random(tmp_path / "model", 2, 16 * MIB)
    checkpoint = client.open(tmp_path / "model")
    leases, sizes = client.acquire(checkpoint, [0])
    client.call("Release", handle=leases)

    def acquire(segments, handle=100, checkpoint=checkpoint):
        request = {"handle": handle, "checkpoint": checkpoint, "segments": segments}
        return client.exchange(acquire_resident=request)[0]

    missed = acquire([0, 1])
    assert (missed.error_code, missed.mapping_bytes) == (0, [])
    assert client.call("GetStats").leases == 0
    assert acquire([0]).mapping_bytes == sizes
    client.fetch(100, 0).close()
    host = client.call("GetStats").places[0]
    assert (host.hits, host.misses) == (1, 1)
    for refused in (
        acquire([0]),
        acquire([2], 101),
        acquire([0], 101, 100),
        acquire([0] * 2000, 101),
    ):
        assert refused.error_code == Code.INVALID_ARGUMENT.value[0]
    assert client.call("GetStats").leases == 1
    for handle, segments, expected in ((102, [0], sizes), (103, [0, 1], [])):
        request = {"handle": handle, "checkpoint": checkpoint, "segments": segments, "fetch": 999}
        _, descriptors = client.exchange(acquire_resident=request)
        assert [os.fstat(descriptor).st_size for descriptor in descriptors] == expected
        list(map(os.close, descriptors))


def test_health_and_reflection_need_no_session(client):
    health = health_pb2_grpc.HealthStub(client.channel)
    for service in ("", "weightd.v1.Weightd"):
        reply = health.Check(health_pb2.HealthCheckRequest(service=service))
        assert reply.status == reply.SERVING
    reflection = ProtoReflectionDescriptorDatabase(client.channel)
    assert "weightd.v1.Weightd" in reflection.get_services()
    assert reflection.FindFileContainingSymbol("weightd.v1.Weightd").service[0].method


def test_a_version_mismatch_names_both_versions(daemon):
    with StockClient(daemon.socket, protocol=99) as client:
        assert client.hello.error_code == Code.UNIMPLEMENTED.value[0]
        assert "version 99" in client.hello.error_message
        assert "speaks 1" in client.hello.error_message
        assert not client.token


def test_a_token_works_only_while_its_session_lives(daemon, client, model):
    with StockClient(daemon.socket) as other:
        checkpoint = other.open(model[0])
        assert refusal(client.acquire, checkpoint, [0])[0] == Code.INVALID_ARGUMENT
    wait_until(lambda: client.call("GetStats").sessions == 1)
    for client.token in (other.token, "0" * 32):
        assert refusal(client.call, "GetStats")[0] == Code.UNAUTHENTICATED


@pytest.mark.parametrize("flags", [os.O_PATH, os.O_WRONLY])
def test_cached_bytes_need_a_descriptor_that_can_be_read(client, model, flags):
    weightd.load_file(model[0], framework="numpy")
    with open(os.open(model[0], flags), "wb", closefd=True) as file:
        code, details = refusal(client.open_descriptor, file.fileno())
    assert (code, "cannot be read" in details) == (Code.PERMISSION_DENIED, True)


def test_only_regular_files_are_taken(client):
    reading, writing = os.pipe()
    for descriptor, kind in ((reading, "FIFO"), (os.open("/dev/null", os.O_RDONLY), "device")):
        assert kind in refusal(client.open_descriptor, descriptor)[1]
        os.close(descriptor)
    os.close(writing)


def test_no_request_makes_the_daemon_open_a_path(client, model):
    path = os.fsencode(model[0])
    source = {"name": path, "path": path}
    assert refusal(client.call, "Open", handle=1, sources=[source], label=path)[0] == (
        Code.INVALID_ARGUMENT
    )
    assert refusal(client.call, "FindModel", handle=2, name=path)[0] == Code.NOT_FOUND


def test_garbage_is_refused_and_harms_nobody(daemon, client, model):
    held = weightd.load_file(model[0], framework="numpy")
    checkpoint = client.open(model[0])
    assert "no segment 7" in refusal(client.acquire, checkpoint, [7])[1]
    assert "no item" in client.exchange(fetch={"handle": checkpoint, "items": [0]})[0].error_message
    assert "socket pair" in client.exchange(fork={})[0].error_message
    for packet in (b"\xff" * 9, b"\0" * 100_000):
        client.socket.send(packet)
        assert "not a SessionRequest" in client.receive()[0].error_message
    call = client.channel.unary_unary("/weightd.v1.Weightd/Open")
    assert refusal(call, b"\xff" * 9)[0] == Code.INTERNAL
    with socket.socket(socket.AF_UNIX) as stream:
        stream.connect(daemon.socket)
        stream.sendall(random.Random(0).randbytes(4096))

    assert client.acquire(checkpoint, [0])[1] == [4 * MIB]
    assert_same(held, model[1])


def test_a_client_that_reads_no_replies_is_dropped(daemon, client):
    hello = client.pb.SessionRequest(hello={"protocol": 1}).SerializeToString()
    with pytest.raises(ConnectionError):  # noqa: PT012
        for _ in range(10_000):
            client.socket.send(hello)
    wait_until(lambda: weightd.stats()["sessions"] == 1)
