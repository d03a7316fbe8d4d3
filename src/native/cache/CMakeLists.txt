tally_stage(cache tally_rewrite tally_store)
