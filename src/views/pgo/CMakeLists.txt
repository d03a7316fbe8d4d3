tally_stage(pgo tally_analysis tally_cfg tally_names tally_symbols)
tally_link_llvm(tally_pgo Support)
