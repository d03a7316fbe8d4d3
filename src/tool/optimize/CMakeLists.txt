tally_stage(optimize tally_pgo tally_record)
tally_link_llvm(tally_optimize DebugInfoDWARF Object)

# The CMake module for users' projects.
configure_file(TallyPgoConfig.cmake ${PROJECT_BINARY_DIR}/lib/cmake/TallyPgo/TallyPgoConfig.cmake COPYONLY)
install(FILES TallyPgoConfig.cmake DESTINATION lib/cmake/TallyPgo)
