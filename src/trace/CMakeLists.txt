tally_stage(trace tally_profile)
