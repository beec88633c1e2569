"""Talking to a worker that answers in a loop."""


def ask(worker):
    worker.resume()
    return worker.hear()
