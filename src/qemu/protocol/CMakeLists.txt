tally_stage(protocol tally_names tally_symbols)
