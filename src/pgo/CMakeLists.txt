tally_stage(pgo tally_profile tally_symbols)
