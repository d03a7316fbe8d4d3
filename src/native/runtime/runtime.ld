ENTRY(tally_header)
SECTIONS {
  .text 0 : { KEEP(*(.text.header)) *(.text .text.*) *(.rodata .rodata.*) }
  .data : { *(.data .data.* .bss .bss.* .init_array) }
  .rela.dyn : { *(.rela.*) }
}
ASSERT(SIZEOF(.data) == 0 && SIZEOF(.rela.dyn) == 0, "the runtime can have no variables and no relocations")
