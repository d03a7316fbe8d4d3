tally_stage(diff tally_report tally_source)
tally_link_llvm(tally_diff support)
