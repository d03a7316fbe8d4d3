tally_stage(diff tally_report)
