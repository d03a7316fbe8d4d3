tally_stage(analysis tally_names)
