tally_stage(ir tally_profile)
