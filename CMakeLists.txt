cmake_minimum_required(VERSION 3.25)
project(tally VERSION 1.0.0 LANGUAGES C CXX ASM
  DESCRIPTION "exact profiler and profile-guided optimisation toolchain")

option(TALLY_TESTS "Build the tests" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE -O2)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# The build folder is laid out like an install, so that tally finds its plugins in one way.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/tally)
# Warnings are errors only with the compiler that CI uses, so that a newer one's warnings do not stop a user's build.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12\\.")
  set(warnings_are_errors -Werror)
endif()
add_compile_options(-Wall -Wextra -Wshadow ${warnings_are_errors} -Wno-missing-field-initializers)
add_compile_options(-ffunction-sections -fdata-sections)
add_link_options(-Wl,--gc-sections,--as-needed)

include(cmake/dependencies.cmake)
include(cmake/sanitizers.cmake)
include(cmake/precompiled.cmake)
include(cmake/stage.cmake)

# Each folder of a group in src/ is one stage, and names the stages that it depends on.
file(GLOB stages CONFIGURE_DEPENDS src/*/*/CMakeLists.txt)
foreach(stage IN LISTS stages)
  cmake_path(GET stage PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

add_executable(tally src/tool/main.cc)
target_link_libraries(tally PRIVATE tally_commands)

install(TARGETS tally RUNTIME DESTINATION bin)
install(FILES LICENSE DESTINATION share/doc/tally)
install(FILES README.md DESTINATION share/doc/tally)
install(DIRECTORY docs DESTINATION share/doc/tally)

include(cmake/package.cmake)

if(TALLY_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
