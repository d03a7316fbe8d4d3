tally_stage(cache tally_rewrite)
