tally_stage(load tally_elf tally_format tally_ir tally_merge tally_solve)
