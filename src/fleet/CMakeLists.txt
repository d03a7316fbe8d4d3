tally_stage(fleet tally_analysis tally_table)
