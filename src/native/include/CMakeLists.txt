configure_file(tally.h ${PROJECT_BINARY_DIR}/include/tally.h COPYONLY)
install(FILES tally.h DESTINATION include)
