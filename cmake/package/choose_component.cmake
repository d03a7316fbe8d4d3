# CPack reads this once for each kind of package. The install component of the same name completes that kind.
list(GET CPACK_INSTALL_CMAKE_PROJECTS 0 build_folder)
list(APPEND CPACK_INSTALL_CMAKE_PROJECTS ${build_folder} tally ${CPACK_GENERATOR} /)
