tally_stage(ir tally_model)
