tally_stage(disasm tally_elf Zydis::Zydis)
add_dependencies(tally_disasm tally_disasm_llvm)
add_subdirectory(llvm)
