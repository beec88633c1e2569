add_executable(timed_client timed_client.cc)
target_link_libraries(timed_client PRIVATE bench_probes weightd::client weightd::ipc
                      weightd::transport weightd::writers)
