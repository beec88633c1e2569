# Loading abseil's thirty shared libraries and Protobuf's would take longer than the rest of the
# start. So their archives go first, unless a shared library would bring a second abseil.
set(archives_first "")
if(NOT re2_STATIC_LIBRARIES MATCHES absl AND Protobuf_VERSION VERSION_LESS 4)
  file(GLOB archives ${absl_DIR}/../../libabsl_*.a ${absl_DIR}/../../libprotobuf.a)
  set(own base client config cuda formats ipc layout os proto tensor transport writers)
  list(TRANSFORM own REPLACE ".+" "$<TARGET_FILE:weightd_\\0>")
  set(archives_first -Wl,--start-group ${own} ${archives} -Wl,--end-group)
endif()

weightd_program(weightctl ${archives_first} weightd::client weightd::transport weightd::layout
                CLI11::CLI11 nlohmann_json::nlohmann_json weightd::writers)
# Parsing flags needs no speed, and CLI11 takes long to optimise.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
