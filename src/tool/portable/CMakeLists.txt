# The tarball's two programs; cmake/package/tarball.cmake shows where they go.
add_executable(tally_launcher launcher.cc)
target_include_directories(tally_launcher PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_options(tally_launcher PRIVATE -static-pie)

# tally again, linked to look for its libraries in the tarball. $ORIGIN is the folder of /proc/self/exe, the launcher.
add_executable(tally_portable $<TARGET_OBJECTS:tally>)
target_link_libraries(tally_portable PRIVATE tally_commands)
# Unlike DT_RUNPATH, DT_RPATH holds for the libraries' own libraries too.
target_link_options(tally_portable PRIVATE -Wl,--disable-new-dtags)
set_target_properties(tally_portable PROPERTIES
  LINKER_LANGUAGE CXX BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/../lib/tally/system;$ORIGIN/../lib/tally/libraries")

set_target_properties(tally_launcher tally_portable PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
