# tally_stage(NAME DEPENDENCY...): the library tally_NAME, from the .cc files of the current folder.
function(tally_stage name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_library(tally_${name} STATIC ${sources})
  target_include_directories(tally_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(tally_${name} PUBLIC ${ARGN})
  target_precompile_headers(tally_${name} REUSE_FROM precompiled)
  set_property(GLOBAL APPEND PROPERTY TALLY_STAGES tally_${name})
endfunction()
