tally_stage(recording tally_cli tally_model)
