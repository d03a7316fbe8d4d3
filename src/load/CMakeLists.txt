tally_stage(load tally_format tally_merge)
