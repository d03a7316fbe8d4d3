tally_stage(html tally_annotate tally_diff tally_report)

# esbuild bundles the scripts in page/ with two libraries. The result goes into the template, and that into tally.
find_program(TALLY_ESBUILD esbuild REQUIRED)
set(TALLY_NODE_MODULES /usr/share/nodejs CACHE PATH "The folder that holds dagre and d3-hierarchy")
set(TALLY_PACKAGE_DOCS /usr/share/doc CACHE PATH "The folder that holds the copyright files of their packages")

file(GLOB page_files CONFIGURE_DEPENDS page/*.js page/*.css page/*.html)
add_custom_command(
  OUTPUT page.html
  BYPRODUCTS page.js
  COMMAND ${CMAKE_COMMAND} -E env NODE_PATH=${TALLY_NODE_MODULES}
          ${TALLY_ESBUILD} ${CMAKE_CURRENT_SOURCE_DIR}/page/main.js --bundle --format=esm --minify --legal-comments=none
          --log-level=warning --outfile=page.js
  COMMAND ${CMAKE_COMMAND} -DPROJECT_VERSION=${PROJECT_VERSION} -DPACKAGE_DOCS=${TALLY_PACKAGE_DOCS}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/fill_template.cmake
  DEPENDS ${page_files} fill_template.cmake
  VERBATIM)

# A compiler cache does not see the files that .incbin reads, so the template is embedded by the linker instead.
add_custom_command(
  OUTPUT page.o
  COMMAND ${CMAKE_LINKER} -m elf_x86_64 -r -b binary -z noexecstack page.html -o page.o
  DEPENDS page.html
  VERBATIM)
target_sources(tally_html PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page.o)
