tally_stage(exports tally_analysis tally_disasm tally_fleet tally_names tally_pgo tally_report tally_symbols tally_trace)
target_link_libraries(tally_exports PRIVATE ZLIB::ZLIB)
