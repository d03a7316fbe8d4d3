tally_stage(ir tally_analysis)
