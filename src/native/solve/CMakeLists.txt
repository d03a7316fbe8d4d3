tally_stage(solve tally_model)

# The names of system calls come from the kernel's header, as rows of the form {0, "read"},
find_file(SYSTEM_CALL_HEADER asm/unistd_64.h PATHS ${CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES} REQUIRED)
file(STRINGS ${SYSTEM_CALL_HEADER} rows REGEX "^#define __NR_")
list(TRANSFORM rows REPLACE "#define __NR_([a-z0-9_]+) ([0-9]+)" "{\\2, \"\\1\"},")
list(JOIN rows "\n" rows)
file(CONFIGURE OUTPUT system_calls.inc CONTENT "${rows}\n")
target_include_directories(tally_solve PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
