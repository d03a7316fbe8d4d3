# `make package` runs CPack for a Debian package and a tarball. Both start as an ordinary install, which a script in
# package/ then completes.
set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The tally authors")
set(CPACK_PACKAGE_DESCRIPTION "tally counts every instruction, branch, call and call stack of a program as
shipped, or of firmware under QEMU, and hands the counts to viewers and
optimisers.")
set(CPACK_PACKAGE_FILE_NAME tally-${PROJECT_VERSION}-linux-x86_64)
set(CPACK_STRIP_FILES ON)
# With a component named, the manifest of a real install is left as it is.
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} tally Unspecified /)
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/package/choose_component.cmake)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libc6-dbg)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS
    "bolt-22, clang-19, debuginfod, python3-distributed, qemu-system-arm, qemu-system-misc, qemu-user")
install(SCRIPT ${CMAKE_CURRENT_LIST_DIR}/package/debian.cmake COMPONENT DEB EXCLUDE_FROM_ALL)

install(PROGRAMS $<TARGET_FILE:tally_launcher> DESTINATION bin RENAME tally-launcher COMPONENT TGZ EXCLUDE_FROM_ALL)
install(PROGRAMS $<TARGET_FILE:tally_portable> DESTINATION lib/tally/system RENAME tally COMPONENT TGZ EXCLUDE_FROM_ALL)
install(SCRIPT ${CMAKE_CURRENT_LIST_DIR}/package/tarball.cmake COMPONENT TGZ EXCLUDE_FROM_ALL)
# These plugins run inside clang and QEMU. Only the tarball has the folder.
set_target_properties(tally-llvm tally_qemu PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/libraries")

include(CPack)
