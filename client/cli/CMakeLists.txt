# Loading abseil's thirty shared libraries takes as long as the rest of the start. So its archives
# go first, unless RE2 or Protobuf would bring a second copy.
set(static_abseil "")
if(NOT re2_STATIC_LIBRARIES MATCHES absl AND Protobuf_VERSION VERSION_LESS 4)
  file(GLOB archives ${absl_DIR}/../../libabsl_*.a)
  set(own base client config cuda formats ipc layout os tensor transport writers)
  list(TRANSFORM own REPLACE ".+" "$<TARGET_FILE:weightd_\\0>")
  set(static_abseil -Wl,--start-group ${own} ${archives} -Wl,--end-group)
endif()

weightd_program(weightctl ${static_abseil} weightd::client weightd::transport weightd::layout
                CLI11::CLI11 nlohmann_json::nlohmann_json weightd::writers)
# Parsing flags needs no speed, and CLI11 takes long to optimise.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
