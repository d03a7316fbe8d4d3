find_package(fmt REQUIRED)
find_package(TBB REQUIRED)
find_package(Zydis REQUIRED)
find_package(ZLIB REQUIRED)
find_package(zstd REQUIRED)
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)

# tally_link_llvm(TARGET COMPONENT...): links LLVM statically, since its shared library takes 20 ms to load.
function(tally_link_llvm target)
  llvm_map_components_to_libnames(libraries ${ARGN})
  target_include_directories(${target} SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
  target_link_libraries(${target} PRIVATE ${libraries})
endfunction()
