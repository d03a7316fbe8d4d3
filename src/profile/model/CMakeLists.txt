tally_stage(model tally_support)
