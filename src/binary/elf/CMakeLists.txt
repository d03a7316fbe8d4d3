tally_stage(elf tally_support)
