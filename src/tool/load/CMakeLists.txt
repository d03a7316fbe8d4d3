tally_stage(load tally_elf tally_format tally_ir tally_model tally_solve tally_symbols)
