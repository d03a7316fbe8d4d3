# Profile-guided optimisation with tally, for every C and C++ target of a project. Put this after project():
#
#   find_package(TallyPgo)
#
# With TALLY_TRAINING, the build is one to record. With TALLY_PROFILE, it uses what `tally export` made of the
# recording. With neither, nothing changes. tally's manual has the commands, under "Making a program faster".
include_guard(GLOBAL)

option(TALLY_TRAINING "Build for a training run under tally record" OFF)
set(TALLY_PROFILE "" CACHE FILEPATH "What tally export wrote: --format llvm for clang, or gcc for GCC")

function(tally_add_pgo_options)
  if(TALLY_TRAINING AND TALLY_PROFILE)
    message(FATAL_ERROR "TALLY_TRAINING and TALLY_PROFILE are for two separate builds; set one of them")
  endif()
  cmake_path(SET prefix NORMALIZE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../..")
  find_program(TALLY_EXECUTABLE tally HINTS "${prefix}/bin" "${prefix}" REQUIRED)

  set(request --train)
  if(TALLY_PROFILE)
    # The copy's name changes with its content, and so do the flags. That makes every object file out of date.
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${TALLY_PROFILE}")
    file(SHA1 "${TALLY_PROFILE}" hash)
    set(profile "${CMAKE_BINARY_DIR}/CMakeFiles/tally-${hash}.profile")
    configure_file("${TALLY_PROFILE}" "${profile}" COPYONLY)
    set(request --use "${profile}")
    add_link_options(LINKER:--emit-relocs)  # for `tally optimize`
  endif()

  foreach(language IN ITEMS C CXX)
    if(NOT CMAKE_${language}_COMPILER_LOADED)
      continue()
    endif()
    execute_process(
      COMMAND ${CMAKE_COMMAND} -E env "CC='${CMAKE_${language}_COMPILER}' ${CMAKE_${language}_COMPILER_ARG1}"
              "${TALLY_EXECUTABLE}" flags ${request}
      OUTPUT_VARIABLE flags OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    # These flags reach the linker too, which needs them for link-time optimisation.
    set(CMAKE_${language}_FLAGS "${CMAKE_${language}_FLAGS} ${flags}" PARENT_SCOPE)
  endforeach()
endfunction()

if(TALLY_TRAINING OR TALLY_PROFILE)
  tally_add_pgo_options()
endif()
