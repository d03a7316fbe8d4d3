tally_stage(symbols tally_elf tally_names tally_store)
tally_link_llvm(tally_symbols DebugInfoDWARF Object)
target_link_libraries(tally_symbols PRIVATE ZLIB::ZLIB)
