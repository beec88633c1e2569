cmake_minimum_required(VERSION 3.25)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(weightd VERSION ${version} LANGUAGES NONE
        DESCRIPTION "Loads model checkpoints once per machine and lends them to other processes")

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)  # So that the next try looks again.
  message(FATAL_ERROR "There is no C++ compiler. On Debian or Ubuntu, install build-essential; "
                      "scripts/install-packages installs all that weightd needs.")
endif()
enable_language(C CXX)

option(WEIGHTD_DEVELOPER "Build the tests, benchmarks and examples" OFF)
set(WEIGHTD_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

weightd_add_folders(proto common server client)
include(cmake/Install.cmake)
include(cmake/Debian.cmake)
if(WEIGHTD_DEVELOPER)
  enable_testing()
  weightd_add_folders(tests bench examples)
endif()
