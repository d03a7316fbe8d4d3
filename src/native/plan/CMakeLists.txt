tally_stage(plan tally_cfg)
