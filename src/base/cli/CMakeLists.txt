tally_stage(cli tally_support)
tally_link_llvm(tally_cli support)
