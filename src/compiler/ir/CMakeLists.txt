tally_stage(ir tally_analysis tally_names)
