tally_stage(unwind tally_elf)
