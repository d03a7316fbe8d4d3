find_program(TALLY_CLANG NAMES clang-19 clang HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
set(runtime ${CMAKE_CURRENT_BINARY_DIR}/runtime.bc)
add_custom_command(
  OUTPUT ${runtime}
  COMMAND ${TALLY_CLANG} -std=c++20 -Os -Wall -Werror -fPIC -fvisibility=hidden -fno-exceptions -fno-builtin
          -fno-stack-protector -I${PROJECT_SOURCE_DIR}/src -emit-llvm -c ${CMAKE_CURRENT_SOURCE_DIR}/runtime.cc -o ${runtime}
  DEPENDS runtime.cc ${PROJECT_SOURCE_DIR}/src/compiler/ir/record.h)
set_source_files_properties(count.cc PROPERTIES OBJECT_DEPENDS ${runtime}
                                                COMPILE_DEFINITIONS TALLY_RUNTIME_BITCODE="${runtime}")

# LLVM's symbols come from the compiler that loads the plugin.
add_library(tally-llvm MODULE count.cc plugin.cc profile_index.cc use.cc)
set_target_properties(tally-llvm PROPERTIES PREFIX "")
target_include_directories(tally-llvm SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(tally-llvm PRIVATE tally_format tally_ir tally_names)
target_link_options(tally-llvm PRIVATE -Wl,--exclude-libs,ALL)
install(TARGETS tally-llvm LIBRARY DESTINATION lib/tally)
