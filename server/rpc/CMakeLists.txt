weightd_library(rpc PUBLIC weightd::sessions PRIVATE PkgConfig::grpcpp absl::synchronization)

set(service ${PROJECT_BINARY_DIR}/proto/weightd/v1/weightd.grpc.pb.cc)
set_source_files_properties(${service} PROPERTIES GENERATED ON COMPILE_OPTIONS "-w;-O1")
target_sources(weightd_rpc PRIVATE ${service})
add_dependencies(weightd_rpc weightd_proto)

find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)
target_link_libraries(weightd_rpc PRIVATE ${GRPC_REFLECTION})
