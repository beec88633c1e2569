"""gRPC calls written as HTTP/2 frames, by a client that never reads."""

import socket

STREAMS = 16  # The most that the daemon allows on a connection.
_DATA, _HEADERS, _SETTINGS = 0, 1, 4
_END_STREAM, _END_HEADERS = 1, 4


def _frame(kind, flags, stream, payload):
    return (
        len(payload).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big") + payload
    )


def begin_calls(path, method, requests, token=""):
    """Returns the connection. A request of None leaves its stream open and silent."""
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": method,
        ":authority": "localhost",
        "content-type": "application/grpc",
        "te": "trailers",
        "weightd-session": token,
    }
    block = "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in headers.items()).encode()
    frames = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + _frame(_SETTINGS, 0, 0, b"")
    for index, request in enumerate(requests):
        frames += _frame(_HEADERS, _END_HEADERS, 2 * index + 1, block)
        if request is not None:
            body = request.SerializeToString()
            message = b"\0" + len(body).to_bytes(4, "big") + body
            frames += _frame(_DATA, _END_STREAM, 2 * index + 1, message)
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(path)
    connection.sendall(frames)
    return connection
