# Makes an install independent of the system's libraries:
#
#   bin/tally             a static launcher (src/tool/portable), which runs the next with the loader beside it
#   lib/tally/system/     tally itself, and the loader and the C and C++ libraries of the system that built it
#   lib/tally/libraries/  all other libraries
#
# The plugins for clang and QEMU use the last folder too. They must share their host's C and C++ libraries, and so do
# not look in system/.
set(root "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
file(GLOB plugins "${root}/lib/tally/*.so")
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES "${root}/bin/tally" MODULES ${plugins} RESOLVED_DEPENDENCIES_VAR libraries)
file(RENAME "${root}/bin/tally-launcher" "${root}/bin/tally")
execute_process(COMMAND strip "${root}/bin/tally" "${root}/lib/tally/system/tally" COMMAND_ERROR_IS_FATAL ANY)

foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  file(REAL_PATH ${library} file)
  set(folder libraries)
  if(name MATCHES "^(ld-linux-x86-64|libc|libm|libgcc_s|libstdc\\+\\+)\\.so")
    set(folder system)
  endif()
  file(INSTALL ${file} DESTINATION "${root}/lib/tally/${folder}" RENAME ${name})

  # Each library's licence goes with it, under the name and version of the Debian package that has its source.
  cmake_path(GET file FILENAME real_name)
  execute_process(COMMAND dpkg-query --search */lib/x86_64-linux-gnu/${real_name}
                  OUTPUT_VARIABLE owner COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "^[^:]+" package ${owner})
  execute_process(COMMAND dpkg-query --show "--showformat=\${source:Package}_\${source:Version}" ${package}:amd64
                  OUTPUT_VARIABLE source COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX REPLACE "_[0-9]+:" "_" source ${source})
  file(REAL_PATH /usr/share/doc/${package}/copyright licence)
  file(INSTALL ${licence} DESTINATION "${root}/share/doc/tally/licences" RENAME ${source})
endforeach()
# Debian's copyright files refer to these.
file(INSTALL /usr/share/common-licenses/Apache-2.0 /usr/share/common-licenses/GPL-3 /usr/share/common-licenses/LGPL-2.1
     DESTINATION "${root}/share/doc/tally/licences")
