tally_stage(profile tally_support)
