tally_stage(pgo tally_analysis tally_cfg tally_names tally_symbols)
