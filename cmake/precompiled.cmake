# The headers that nearly every file reads are compiled once, for all stages. A compiler cache does better without.
if(CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
endif()

file(CONFIGURE OUTPUT precompiled.cc CONTENT "")
add_library(precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cc)
target_link_libraries(precompiled PRIVATE fmt::fmt)
target_precompile_headers(precompiled PRIVATE
  <fmt/core.h> <algorithm> <array> <functional> <map> <memory> <optional> <span> <stdexcept> <string> <string_view>
  <unordered_map> <variant> <vector>)

if(CMAKE_BUILD_TYPE STREQUAL Sanitize)
  target_include_directories(precompiled PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_precompile_headers(precompiled PRIVATE ${CMAKE_CURRENT_LIST_DIR}/precompiled_model.h)
endif()
