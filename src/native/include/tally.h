/* Marks the parts of a program that tally should count. Header only, for C and C++; there is nothing to link.
 *
 *     tally_begin("parse");       a region of the calling thread; regions nest
 *     parse(input);
 *     tally_end();
 *
 *     tally_start();              start and stop the whole recording, as after `tally record --paused`
 *     tally_stop();
 *
 * In a plain run each call is a dozen instructions with no effect. On other CPUs than x86-64 it is none.
 */
#ifndef TALLY_H
#define TALLY_H

#if defined(__x86_64__) && defined(__LP64__) && defined(__ELF__) && defined(__GNUC__)
#define TALLY_FUNCTION_ static __inline__ __attribute__((__always_inline__, __unused__)) void

/* This is valgrind's sequence for client requests: four rotations of rdi that cancel out, and xchg rbx, rbx. */
#define TALLY_REQUEST_(code, argument)                                                                  \
  do {                                                                                                  \
    const volatile struct {                                                                             \
      unsigned long request;                                                                            \
      const char* text;                                                                                 \
      unsigned long unused[4];                                                                          \
    } words = {code, argument, {0, 0, 0, 0}};                                                           \
    unsigned long result = 0;                                                                           \
    __asm__ __volatile__(                                                                               \
        ".byte 0x48, 0xc1, 0xc7, 3, 0x48, 0xc1, 0xc7, 13, 0x48, 0xc1, 0xc7, 61, 0x48, 0xc1, 0xc7, 51\n" \
        ".byte 0x48, 0x87, 0xdb"                                                                        \
        : "+d"(result)                                                                                  \
        : "a"(&words)                                                                                   \
        : "cc", "memory");                                                                              \
  } while (0)

/* An ELF note tells tally in advance that the file has regions, for which every module must keep an instruction clock.
 */
#define TALLY_NOTE_()                            \
  __asm__ __volatile__(                          \
      ".ifndef .Ltally_note\n"                   \
      ".pushsection .note.tally, \"a\", @note\n" \
      ".balign 4\n"                              \
      ".Ltally_note: .long 6, 0, 1\n"            \
      ".asciz \"tally\"\n"                       \
      ".balign 4\n"                              \
      ".popsection\n"                            \
      ".endif")
#else
#define TALLY_FUNCTION_ static inline void
#define TALLY_REQUEST_(code, argument) (void)(argument)
#define TALLY_NOTE_() (void)0
#endif

/* The name is copied, up to 1,000 bytes. */
TALLY_FUNCTION_ tally_begin(const char* name) {
  TALLY_NOTE_();
  TALLY_REQUEST_(0x54410000, name);
}

/* Ends the region that this thread began last. */
TALLY_FUNCTION_ tally_end(void) { TALLY_REQUEST_(0x54410001, ""); }

TALLY_FUNCTION_ tally_start(void) { TALLY_REQUEST_(0x54410002, ""); }

TALLY_FUNCTION_ tally_stop(void) { TALLY_REQUEST_(0x54410003, ""); }

#undef TALLY_FUNCTION_
#undef TALLY_REQUEST_
#undef TALLY_NOTE_
#endif
