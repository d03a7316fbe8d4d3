tally_stage(cli tally_support)
