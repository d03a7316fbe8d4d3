tally_stage(solve tally_model)
