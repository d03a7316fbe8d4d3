tally_stage(fleet tally_analysis tally_table)
install(PROGRAMS dask_merge.py DESTINATION bin RENAME tally-dask-merge)
configure_file(dask_merge.py ${PROJECT_BINARY_DIR}/tally-dask-merge COPYONLY)
