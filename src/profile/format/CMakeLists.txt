tally_stage(format tally_model TBB::tbb)
target_link_libraries(tally_format PRIVATE zstd::libzstd_shared)
