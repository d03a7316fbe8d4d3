tally_stage(table tally_support)
