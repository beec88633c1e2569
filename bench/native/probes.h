// The native side of bench/probes.py. Those that return an int give 0 on success.
#pragma once

#include <cstddef>

extern "C" {

void TouchPages(const std::byte* data, size_t size);
int CopyInParallel(const std::byte* source, size_t size, bool shared);
int ReadDirect(const char* path, size_t threads);
int ReadDirectAndCopy(const char* path, size_t threads, std::byte* ring, size_t ring_bytes);
}
