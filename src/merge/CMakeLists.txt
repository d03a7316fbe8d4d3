tally_stage(merge tally_profile)
