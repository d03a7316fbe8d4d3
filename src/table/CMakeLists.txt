tally_stage(table tally_names)
