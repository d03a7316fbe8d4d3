tally_stage(format tally_model)
target_link_libraries(tally_format PRIVATE zstd::libzstd_shared)
