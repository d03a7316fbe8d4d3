// What the analyses find in small programs, and what must hold of their results for any program.
#include <gtest/gtest.h>

#include <algorithm>

#include "assembled.h"
#include "binary/cfg/dead_registers.h"
#include "binary/cfg/passes.h"

namespace tally::cfg {
namespace {

using x86::Flow;

TEST(Blocks, EndAtTransfersAndBeforeTargets) {
  const Analysed code(R"(
    function f; mov $9, %ecx
    top: dec %ecx; jz out
    body: call g
    back: jmp top
    out: ret; end f
    function g; ret; end g)");
  EXPECT_EQ(code.program.blocks.size(), 6U);
  const auto links = [&](const char* label) { return std::pair(code.block(label).taken, code.block(label).next); };
  EXPECT_EQ(links("f"), std::pair(kNone, code.index_of("top")));
  EXPECT_EQ(links("top"), std::pair(code.index_of("out"), code.index_of("body")));
  EXPECT_EQ(links("body"), std::pair(code.index_of("g"), code.index_of("back")));
  EXPECT_EQ(links("back"), std::pair(code.index_of("top"), kNone));
  EXPECT_EQ(links("out"), std::pair(kNone, kNone));
  EXPECT_EQ(code.program.callee_name(code.block("body")), "g");
}

TEST(Blocks, ALongRunIsCut) {
  const Analysed code("function f; .rept 450; inc %rax; .endr; ret; end f");
  ASSERT_EQ(code.program.blocks.size(), 3U);
  EXPECT_EQ(code.program.blocks[1].length, kMaxBlockLength);
  EXPECT_EQ(code.program.blocks[1].next, 2U);
}

TEST(Discovery, AJumpOverAPrefixGivesTwoInstructions) {
  const Analysed code("function f; jz plain; locked: lock; plain: incl (%rdi); after: ret; end f");
  EXPECT_EQ(code.block("locked").next, code.index_of("after"));
  EXPECT_EQ(code.block("plain").next, code.index_of("after"));
}

TEST(Discovery, DataDoesNotHideTheCodeAfterIt) {
  // Read as code, the data would swallow the next instruction.
  const Analysed code("function f; jmp after; .byte 0x48, 0xb8; after: inc %rax; inc %rax; inc %rax; ret; end f");
  EXPECT_EQ(code.block("f").taken, code.index_of("after"));
  EXPECT_FALSE(code.block("after").is_guess);
}

TEST(Functions, AreFoundWithoutSymbols) {
  const std::string source = R"(
    entry: call called; mov $pointed_to, %edi; jmp jumped_to
    called: test %eax, %eax; jz 1f; inc %eax; 1: ret
    pointed_to: ret
    jumped_to: ret)";
  const Assembled labelled(source);
  const Assembled stripped(source, "--strip-all");
  Program program(stripped.file());
  analyse(program);
  std::vector<u64> starts;
  starts.reserve(program.functions.size());
  for (const Function& function : program.functions) starts.push_back(program.image.base + function.address);
  EXPECT_EQ(starts, (std::vector{labelled.address_of("entry"), labelled.address_of("called"),
                                 labelled.address_of("pointed_to"), labelled.address_of("jumped_to")}));
}

TEST(Functions, AColdPartHasNoFrameOfItsOwn) {
  const Analysed code("function f; jz f.cold; back: ret; end f; function f.cold; jmp back; end f.cold");
  EXPECT_TRUE(code.program.is_entry(code.index_of("f")));
  EXPECT_FALSE(code.program.is_entry(code.index_of("f.cold")));
}

TEST(JumpTables, BothUsualFormsAreRead) {
  const Analysed code(R"(
    function f
    cmp $1, %edi; ja one
    absolute: jmp *pointers(,%rdi,8)
    relative: lea offsets(%rip), %rdx; movslq (%rdx,%rdi,4), %rax; add %rdx, %rax; jmp *%rax
    one: ret
    two: ret
    unknown: jmp *(%rsi)
    end f
    .section .rodata
    pointers: .quad relative, two, one
    offsets: .long two - offsets, one - offsets, two - offsets)");
  const auto targets = [&](const char* label) { return code.program.tables.at(code.block(label).table).targets; };
  // The compare allows only two of the three pointers.
  EXPECT_EQ(targets("absolute"), (std::vector{code.index_of("relative"), code.index_of("two")}));
  EXPECT_EQ(targets("relative"), (std::vector{code.index_of("two"), code.index_of("one"), code.index_of("two")}));
  EXPECT_EQ(code.block("unknown").table, kNone);
}

TEST(JumpTables, OneThatCanChangeIsNotTrusted) {
  const Analysed code("function f; jmp *table(,%rdi,8); one: ret; two: ret; end f; .data; table: .quad one, two");
  EXPECT_EQ(code.block("f").table, kNone);
}

TEST(Flags, AreLiveFromAWriteToItsRead) {
  const Analysed code(R"(
    function f; add %rsi, %rdi; jmp keeps_carry
    keeps_carry: inc %rax; jmp reads_carry
    reads_carry: adc $0, %rax; jmp writes_all
    writes_all: add $1, %rax; ret; end f)");
  EXPECT_EQ(code.block("f").live_in, 0);
  EXPECT_EQ(code.block("f").live_out, x86::kCarry);
  EXPECT_EQ(code.block("keeps_carry").live_in, x86::kCarry);
  EXPECT_EQ(code.block("reads_carry").live_out, 0);
}

TEST(Flags, PassThroughCallsAndReturnsOnlyWhereCodeReadsThem) {
  const Analysed code(R"(
    function f; call takes; call gives; adc $0, %rax; call ordinary; add $1, %rax; ret; end f
    function takes; adc $0, %rax; ret; end takes
    function gives; add %rsi, %rdi; ret; end gives
    function ordinary; add %rsi, %rdi; ret; end ordinary)");
  EXPECT_EQ(code.block("f").live_out, x86::kCarry);
  EXPECT_EQ(code.block("gives").live_out, x86::kCarry);
  EXPECT_EQ(code.block("ordinary").live_out, 0);
}

TEST(StackUse, FindsTheCodeThatWouldNoticeACopy) {
  const Analysed code(R"(
    function ordinary; push %rbx; call red_zone; mov (%rsp), %rax; pop %rbx; ret; end ordinary
    function red_zone; mov %rdi, -8(%rsp); ret; end red_zone
    function reads_return; push %rbp; mov %rsp, %rbp; mov 8(%rbp), %rax; pop %rbp; ret; end reads_return
    function changes_return; addq $2, (%rsp); ret; end changes_return
    function switches; mov %rsp, (%rdi); mov (%rsi), %rsp; ret; end switches
    function framed; push %rbp; mov %rsp, %rbp; mov 56(%r14), %rsp; call *%rax; ud2; end framed
    function undoes_alloca; push %rbp; mov %rsp, %rbp; mov -8(%rbp), %rsp; call *%rax; leave; ret; end undoes_alloca)");
  const auto touches_return = [&](const char* label) {
    return std::ranges::any_of(code.program.instructions_of(code.block(label)), [](const x86::Instruction& at) {
      return at.has(x86::kLoadsReturn | x86::kHandlesReturn);
    });
  };
  const Function& ordinary = code.function("ordinary");
  EXPECT_FALSE(ordinary.uses_red_zone || ordinary.handles_return || ordinary.switches_stack);
  EXPECT_TRUE(code.function("red_zone").uses_red_zone);
  EXPECT_FALSE(touches_return("red_zone"));
  EXPECT_TRUE(touches_return("reads_return"));
  EXPECT_TRUE(touches_return("changes_return"));
  EXPECT_TRUE(code.block("changes_return").returns_elsewhere);
  EXPECT_TRUE(code.function("switches").switches_stack);
  EXPECT_TRUE(code.function("framed").switches_stack);
  EXPECT_FALSE(code.function("undoes_alloca").switches_stack);
}

TEST(JumpTables, AreNotUsedWhereTheTargetIsReadAgain) {
  const auto has_table = [](const std::string& later) {
    const Analysed code(R"(
      function f; lea 9f(%rip), %rcx; movslq (%rcx,%rdi,4), %rax; add %rcx, %rax; jmp *%rax
        1: call g; mov %rax, %rdx
        2: test %esi, %esi; jz 3f; )" +
                        later + R"(
        3: ret; end f
      function g; ret; end g
      .section .rodata; 9: .long 1b - 9b, 2b - 9b)");
    return code.block("f").table != kNone;
  };
  for (const char* later : {"nop", "xor %eax, %eax", "or $-1, %rax", "mov $1, %eax; push %rax", "nopl (%rax)"})
    EXPECT_TRUE(has_table(later)) << later;
  for (const char* later : {"jmp *%rax", "mov %rax, (%rdi)", "or $1, %rax"}) EXPECT_FALSE(has_table(later)) << later;
}

TEST(RedZone, IsKeptOnlyByLeavesThatAreCalledWhileItIsLive) {
  const Analysed code(R"(
    function caller; call before
      mov %rdi, -16(%rsp); call during; call with_frame; mov %rsi, -24(%rsp); test %edi, %edi; jz 1f; add -16(%rsp), %rax
      1: call after; mov %rax, -16(%rsp); mov -16(%rsp), %rdx; ret; end caller
    function before; ret; end before
    function during; jmp tail; end during
    function tail; ret; end tail
    function with_frame; call before; ret; end with_frame
    function after; ret; end after)");
  for (const char* name : {"during", "tail"}) EXPECT_TRUE(code.function(name).keeps_callers_red_zone) << name;
  for (const char* name : {"caller", "before", "with_frame", "after"})
    EXPECT_FALSE(code.function(name).keeps_callers_red_zone) << name;
}

TEST(DeadRegisters, MustBeOverwrittenOnEveryPath) {
  const Analysed code(R"(
    function both; jz 1f; xor %ecx, %ecx; ret; 1: mov $1, %ecx; ret; end both
    function one; jz 1f; xor %ecx, %ecx; 1: ret; end one
    function partly; mov $1, %cl; ret; end partly
    function read_first; mov %ecx, (%rdi); mov $1, %ecx; ret; end read_first
    function conditional; cmovz %rbx, %rcx; ret; end conditional)");
  EXPECT_EQ(dead_register_at(code.program, code.index_of("both"), 0), x86::rcx);
  for (const char* label : {"one", "partly", "read_first", "conditional"})
    EXPECT_EQ(dead_register_at(code.program, code.index_of(label), 0), x86::kNoRegister) << label;
}

void check_block(const Program& program, const Block& block) {
  const std::span code = program.instructions_of(block);
  for (size_t i = 1; i < code.size(); i++) {
    ASSERT_EQ(code[i - 1].flow, Flow::next);
    ASSERT_EQ(code[i - 1].end(), code[i].address);
  }
  const x86::Instruction& last = code.back();
  if (last.has_target() && !last.is_call_to_next()) {
    ASSERT_EQ(program.blocks.at(block.taken).address, last.target());
  }
  ASSERT_EQ(block.next, last.goes_on() ? program.block_at(last.end()) : kNone);

  x86::Flags live = block.live_out;
  for (size_t i = code.size(); i-- > 0;) live = live_before(code[i], live);
  ASSERT_EQ(live, block.live_in);
  program.for_each_target(block, [&](u32 target) {
    if (block.is_call() || program.blocks[target].function != block.function) return;
    ASSERT_EQ(program.blocks[target].live_in & ~block.live_out, 0);
  });
}

TEST(AnyProgram, BlocksCoverTheCodeAndAgreeWithTheirSuccessors) {
  for (u32 seed = 0; seed < 60; seed++) {
    Dice dice(seed);
    const std::string source = random_assembly(dice);
    SCOPED_TRACE(source);
    const Analysed code(source);
    const Program& program = code.program;
    u32 address = program.image.code.front().begin;
    for (u32 index = 0; index < program.blocks.size(); index++) {
      const Block& block = program.blocks[index];
      ASSERT_EQ(block.address, address);
      ASSERT_TRUE(program.functions[block.function].holds(index));
      ASSERT_NO_FATAL_FAILURE(check_block(program, block)) << "block " << index;
      address = program.last_of(block).end();
    }
    ASSERT_EQ(address, program.image.code.back().end);
  }
}

}  // namespace
}  // namespace tally::cfg
