tally_stage(names tally_model)
tally_link_llvm(tally_names demangle)
