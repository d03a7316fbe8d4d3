tally_stage(settings tally_cli tally_profile)
