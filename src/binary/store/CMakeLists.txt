tally_stage(store tally_support)
