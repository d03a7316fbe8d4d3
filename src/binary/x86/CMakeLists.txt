tally_stage(x86 tally_support)
target_link_libraries(tally_x86 PRIVATE Zydis::Zydis)
