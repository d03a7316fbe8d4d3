tally_stage(commands)
# The commands sit on top of every other stage, and those are known only once all folders are read.
function(tally_link_commands)
  get_property(stages GLOBAL PROPERTY TALLY_STAGES)
  list(REMOVE_ITEM stages tally_commands)
  target_link_libraries(tally_commands PUBLIC ${stages})
endfunction()
cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR} CALL tally_link_commands)
