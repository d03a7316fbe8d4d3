# A plugin, because relocating LLVM's instruction tables would slow every start of tally.
add_library(tally_disasm_llvm MODULE disassembler.cc)
set_target_properties(tally_disasm_llvm PROPERTIES PREFIX "" OUTPUT_NAME disassembler)
target_link_libraries(tally_disasm_llvm PRIVATE tally_elf)
target_link_options(tally_disasm_llvm PRIVATE -Wl,--exclude-libs,ALL,--no-undefined)
tally_link_llvm(tally_disasm_llvm Object MCDisassembler
  AArch64Desc AArch64Disassembler AArch64Info ARMDesc ARMDisassembler ARMInfo RISCVDesc RISCVDisassembler RISCVInfo)
install(TARGETS tally_disasm_llvm LIBRARY DESTINATION lib/tally)
