# Writes page.html in the current folder, from the template, the style sheet, page.js and the libraries' licences.
cmake_minimum_required(VERSION 3.25)

file(READ ${CMAKE_CURRENT_LIST_DIR}/page/page.css STYLE)
file(READ page.js SCRIPT)

# dagre's bundle holds graphlib and parts of lodash.
foreach(package d3-hierarchy dagre-layout graphlibrary lodash)
  file(READ ${PACKAGE_DOCS}/node-${package}/copyright notice)
  string(FIND "${notice}" "\nFiles: " start)
  string(SUBSTRING "${notice}" ${start} -1 notice)
  string(APPEND LICENCES "== ${package} ==${notice}\n")
endforeach()

configure_file(${CMAKE_CURRENT_LIST_DIR}/page/page.html page.html @ONLY)
