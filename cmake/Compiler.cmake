if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# GCC 12 reports overlaps inside std::string that cannot happen (GCC bug 105329).
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers
                    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
add_link_options(LINKER:--as-needed)
# Only with the compiler of CI, so that a newer one's new warning does not stop the set-up.
if(WEIGHTD_DEVELOPER AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12\\." AND CMAKE_COMPILER_IS_GNUCXX)
  add_compile_options(-Werror)
endif()
if(WEIGHTD_SANITIZE)
  add_compile_options(-fsanitize=${WEIGHTD_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${WEIGHTD_SANITIZE})
endif()

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()
