tally_stage(html tally_annotate tally_diff tally_report)

# The page is put together here, from the files in page/ and from Debian's packages, and embedded in tally.
set(TALLY_NODE_MODULES /usr/share/nodejs CACHE PATH "The folder that holds dagre and d3-hierarchy")
set(TALLY_PACKAGE_DOCS /usr/share/doc CACHE PATH "The folder that holds the copyright files of their packages")

function(append_file variable path)
  if(NOT EXISTS ${path})
    message(FATAL_ERROR "${path} is missing; install the packages in packages/build.txt")
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} text)
  set(${variable} "${${variable}}\n${text}" PARENT_SCOPE)
endfunction()

append_file(LIBRARIES ${TALLY_NODE_MODULES}/d3-hierarchy/dist/d3-hierarchy.min.js)
append_file(LIBRARIES ${TALLY_NODE_MODULES}/dagre/dist/dagre.min.js)
string(REGEX REPLACE "//# sourceMappingURL=[^\n]*" "" LIBRARIES "${LIBRARIES}")

# dagre's bundle holds graphlib and parts of lodash.
foreach(package d3-hierarchy dagre-layout graphlibrary lodash)
  set(notice "")
  append_file(notice ${TALLY_PACKAGE_DOCS}/node-${package}/copyright)
  string(FIND "${notice}" "\nFiles: " start)
  string(SUBSTRING "${notice}" ${start} -1 notice)
  string(APPEND LICENCES "== ${package} ==${notice}\n")
endforeach()

append_file(STYLE ${CMAKE_CURRENT_SOURCE_DIR}/page/page.css)

# The scripts are modules, for the linter's sake. In this order they also work as one.
foreach(script dom numbers state table summary functions changes flame code graph function main)
  append_file(SCRIPT ${CMAKE_CURRENT_SOURCE_DIR}/page/${script}.js)
endforeach()
string(REGEX REPLACE "\nimport [^\n]*" "" SCRIPT "${SCRIPT}")
string(REPLACE "\nexport " "\n" SCRIPT "${SCRIPT}")

configure_file(page/page.html page.html @ONLY)
file(SHA1 ${CMAKE_CURRENT_BINARY_DIR}/page.html PAGE_HASH)
configure_file(page.S.in page.S @ONLY)
target_sources(tally_html PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page.S)
