tally_stage(exports tally_analysis tally_coverage tally_format tally_names tally_pgo tally_report tally_symbols)
target_link_libraries(tally_exports PRIVATE ZLIB::ZLIB)
install(PROGRAMS dask_merge.py DESTINATION bin RENAME tally-dask-merge)
configure_file(dask_merge.py ${PROJECT_BINARY_DIR}/tally-dask-merge COPYONLY)
