# Each NAME_fuzzer.cc is a libFuzzer target, linked to the stages whose headers it includes. The ordinary tests replay
# corpus/NAME through it. scripts/fuzz builds it with the build type Fuzz, and runs it.
add_library(fuzz_replay OBJECT replay.cc)
target_link_libraries(fuzz_replay PUBLIC tally_support)

file(GLOB sources CONFIGURE_DEPENDS *_fuzzer.cc)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM target)
  string(REGEX REPLACE "_fuzzer$" "" name ${target})
  add_executable(${target} ${source})
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(STRINGS ${source} used REGEX "^#include \"[a-z]+/[a-z0-9]+/")
  list(TRANSFORM used REPLACE "^#include \"[a-z]+/([a-z0-9]+)/.*" "tally_\\1")
  target_link_libraries(${target} PRIVATE ${used})

  if(CMAKE_BUILD_TYPE STREQUAL Fuzz)
    target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  else()
    target_link_libraries(${target} PRIVATE fuzz_replay)
    file(GLOB corpus CONFIGURE_DEPENDS corpus/${name}/*)
    add_dependencies(unit_tests ${target})
    add_test(NAME fuzz_${name} COMMAND ${target} ${corpus})
  endif()
endforeach()
