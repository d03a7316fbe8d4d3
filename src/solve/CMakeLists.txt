tally_stage(solve tally_profile)
