tally_stage(format tally_profile)
target_link_libraries(tally_format PRIVATE zstd::libzstd_shared)
