tally_stage(names tally_profile)
tally_link_llvm(tally_names demangle)
