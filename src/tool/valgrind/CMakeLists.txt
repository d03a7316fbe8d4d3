tally_stage(valgrind tally_exports tally_record)

# tally stands in for these two when it is started by their names.
foreach(name valgrind callgrind_control)
  file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/valgrind ${CMAKE_CURRENT_BINARY_DIR}/installed)
  file(CREATE_LINK ../../../tally ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/valgrind/${name} SYMBOLIC)
  file(CREATE_LINK ../../../bin/tally ${CMAKE_CURRENT_BINARY_DIR}/installed/${name} SYMBOLIC)
endforeach()
install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/installed/ DESTINATION lib/tally/valgrind)
