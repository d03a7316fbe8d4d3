# A program that runs during the build, and writes the man page and the completions from the table of commands.
add_executable(write_manual completions.cc main.cc man_page.cc)
set_target_properties(write_manual PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(write_manual PRIVATE tally_commands)

function(add_manual kind folder name)
  set(file ${PROJECT_BINARY_DIR}/${folder}/${name})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  add_custom_command(OUTPUT ${file} COMMAND write_manual ${kind} ${file} DEPENDS write_manual)
  add_custom_target(manual_${kind} ALL DEPENDS ${file})
  install(FILES ${file} DESTINATION ${folder})
endfunction()

add_manual(man share/man/man1 tally.1)
add_manual(bash share/bash-completion/completions tally)
add_manual(zsh share/zsh/site-functions _tally)
add_manual(fish share/fish/vendor_completions.d tally.fish)
