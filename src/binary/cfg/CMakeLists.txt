tally_stage(cfg tally_unwind tally_x86 tally_names)
