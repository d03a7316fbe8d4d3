find_package(LibLZMA REQUIRED)

tally_stage(symbols tally_elf tally_names tally_store)
tally_link_llvm(tally_symbols DebugInfoDWARF)
target_link_libraries(tally_symbols PRIVATE LibLZMA::LibLZMA ZLIB::ZLIB)
