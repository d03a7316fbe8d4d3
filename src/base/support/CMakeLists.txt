find_package(utf8cpp REQUIRED)

tally_stage(support fmt::fmt)
target_link_libraries(tally_support PRIVATE TBB::tbb zstd::libzstd_shared utf8cpp xxhash)
target_compile_definitions(tally_support PUBLIC TALLY_VERSION="${PROJECT_VERSION}")
