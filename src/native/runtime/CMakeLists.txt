# The runtime is linked to a flat run of position-independent code, which the rewriter copies into every module.
file(GLOB sources CONFIGURE_DEPENDS *.cc *.S)
list(FILTER sources EXCLUDE REGEX "/image\\.cc$")
add_library(runtime_objects OBJECT ${sources})
target_include_directories(runtime_objects PRIVATE ${PROJECT_SOURCE_DIR}/src)
# It runs between the program's instructions, so it must leave the vector registers alone and call nothing.
target_compile_options(runtime_objects PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:-ffreestanding;-fno-exceptions;-fno-rtti;-fno-threadsafe-statics;-mgeneral-regs-only>"
  -fno-stack-protector -fno-asynchronous-unwind-tables -fcf-protection=none -fno-sanitize=all -U_FORTIFY_SOURCE)

set(image ${CMAKE_CURRENT_BINARY_DIR}/runtime.bin)
add_custom_command(
  OUTPUT ${image}
  COMMAND ld -pie --no-warn-rwx-segments --no-dynamic-linker --gc-sections -T ${CMAKE_CURRENT_SOURCE_DIR}/runtime.ld
          $<TARGET_OBJECTS:runtime_objects> -o runtime.elf
  COMMAND objcopy -O binary -j .text runtime.elf ${image}
  DEPENDS runtime_objects $<TARGET_OBJECTS:runtime_objects> runtime.ld
  COMMAND_EXPAND_LISTS)

add_library(tally_runtime_image STATIC image.cc ${image})
target_link_libraries(tally_runtime_image PUBLIC tally_support)
file(RELATIVE_PATH image_from_build ${PROJECT_BINARY_DIR} ${image})
target_compile_definitions(tally_runtime_image PRIVATE TALLY_RUNTIME_IMAGE="${image_from_build}")
# A compiler cache would not see the embedded file change.
set_target_properties(tally_runtime_image PROPERTIES CXX_COMPILER_LAUNCHER "")
set_source_files_properties(image.cc PROPERTIES OBJECT_DEPENDS ${image})
