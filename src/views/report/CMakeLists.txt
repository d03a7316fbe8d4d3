tally_stage(report tally_analysis tally_symbols)
tally_link_llvm(tally_report support)
