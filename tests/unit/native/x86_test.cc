// The decoder against the system's assembler and the processor, and the assembler against the decoder.
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <array>
#include <cstring>

#include "assembled.h"
#include "binary/x86/opcodes.h"

namespace tally::x86 {
namespace {

constexpr u32 kAddress = 0x1000;

// Assembles `text`, and decodes its first instruction as if that were at kAddress.
Instruction decoded(const std::string& text) {
  return decode(Assembled("here: " + text).bytes_at("here"), kAddress).value().instruction;
}

TEST(Decoder, KnowsWhereControlGoes) {
  const std::pair<const char*, Flow> cases[] = {
      {"add %rax, %rbx", Flow::next},
      {"cmove %rax, %rbx", Flow::next},
      {"jmp here", Flow::jump},
      {"jle here", Flow::branch},
      {"jrcxz here", Flow::odd_branch},
      {"loopne here", Flow::odd_branch},
      {"xbegin here", Flow::odd_branch},
      {"call here", Flow::call},
      {"notrack jmp *%rax", Flow::indirect_jump},
      {"call *8(%rax)", Flow::indirect_call},
      {"rep ret", Flow::ret},
      {"ret $16", Flow::ret},
      {"syscall", Flow::syscall},
      {"ud2", Flow::stop},
      {"lretq", Flow::stop},
  };
  for (const auto& [text, flow] : cases) {
    const Instruction instruction = decoded(text);
    EXPECT_EQ(instruction.flow, flow) << text;
    EXPECT_EQ(instruction.has_target() && instruction.target() == kAddress, std::strstr(text, "here") != nullptr)
        << text;
  }
  EXPECT_EQ(decoded("jne here").field, kNotEqual);
  EXPECT_EQ(decoded("ja here + 5000").field, kAbove);
  EXPECT_TRUE(decoded("call 1f; 1:").is_call_to_next());
}

TEST(Decoder, FindsARipRelativeFieldBeforeAnImmediate) {
  const Instruction store = decoded("movl $7, here + 100(%rip)");
  EXPECT_TRUE(store.has(kRipRelative));
  EXPECT_EQ(store.target(), kAddress + 100);
  EXPECT_EQ(store.field, store.length - 8);
}

TEST(Decoder, FollowsTheStackPointer) {
  const std::tuple<const char*, StackEffect, i32> cases[] = {
      {"push %rbx", StackEffect::push, 0},
      {"popfq", StackEffect::pop, 0},
      {"sub $24, %rsp", StackEffect::adjust, -24},
      {"add $-128, %rsp", StackEffect::adjust, -128},
      {"lea 40(%rsp), %rsp", StackEffect::adjust, 40},
      {"lea 16(%rsp), %rbp", StackEffect::set_frame, 16},
      {"mov %rsp, %rbp", StackEffect::set_frame, 0},
      {"lea -8(%rbp), %rsp", StackEffect::from_frame, -8},
      {"leave", StackEffect::leave, 0},
      {"and $-32, %rsp", StackEffect::unknown, 0},
      {"pushw %ax", StackEffect::unknown, 0},
      {"mov (%rdi), %rsp", StackEffect::load, 0},
      {"mov 8(%rsp), %rax", StackEffect::none, 8},
  };
  for (const auto& [text, effect, value] : cases) {
    const Instruction instruction = decoded(text);
    EXPECT_EQ(instruction.stack, effect) << text;
    EXPECT_EQ(instruction.value, value) << text;
  }
}

TEST(Decoder, SeesUsesOfGs) {
  for (const char* text : {"mov %gs:8, %rax", "wrgsbase %rax", "mov %ax, %gs", "lods %gs:(%rsi), %al"})
    EXPECT_TRUE(decoded(text).has(kUsesGs)) << text;
  for (const char* text : {"mov %fs:8, %rax", "nopw %gs:(%rax)"}) EXPECT_FALSE(decoded(text).has(kUsesGs)) << text;
}

TEST(Decoder, NeedsAllOfAnInstructionAndNothingAfterIt) {
  Dice dice(1);
  int instructions = 0;
  for (int round = 0; round < 20'000; round++) {
    std::array<u8, 15> bytes{};
    for (u8& byte : bytes) byte = static_cast<u8>(dice.below(256));
    const std::optional<Decoded> whole = decode(bytes, kAddress);
    if (!whole) continue;
    instructions++;
    const Instruction& instruction = whole->instruction;
    const std::vector<u8> exact(bytes.begin(), bytes.begin() + instruction.length);
    ASSERT_EQ(decode(exact, kAddress).value().instruction.value, instruction.value);
    ASSERT_FALSE(decode(Bytes(exact).first(exact.size() - 1), kAddress));
    if (!instruction.has(kRipRelative)) continue;
    ASSERT_EQ(instruction.target(),
              instruction.end() + ByteReader(Bytes(exact).subspan(instruction.field), "").read<u32>());
  }
  EXPECT_GT(instructions, 10'000);
}

// Only an instruction with many bytes after it can be answered from memory.
TEST(Decoder, RemembersOnlyWhatHoldsForEveryOffset) {
  Dice dice(2);
  std::array<u8, 32> bytes{};
  for (u32 round = 0; round < 200'000; round++) {
    // The same start comes several times, with other ends.
    for (size_t i = round % 4 == 0 ? 0 : 1 + dice.below(6); i < 15; i++) bytes[i] = static_cast<u8>(dice.below(256));
    const std::optional<Decoded> remembered = decode(bytes, kAddress + round);
    const std::optional<Decoded> fresh = decode(Bytes(bytes).first(15), kAddress + round);
    ASSERT_EQ(remembered.has_value(), fresh.has_value());
    if (!fresh) continue;
    ASSERT_EQ(std::memcmp(&remembered->instruction, &fresh->instruction, sizeof(Instruction)), 0) << round;
    ASSERT_EQ(remembered->constant, fresh->constant);
  }
}

// Counters change the flags that the decoder calls dead. So on the processor itself, a flag that an instruction is not
// said to read must change neither its result nor any flag that it is said to kill.
TEST(Decoder, FlagsAgreeWithTheProcessor) {
  constexpr std::array kInstructions{"add %rcx, %rax",
                                     "adc %rcx, %rax",
                                     "sbb %ecx, %eax",
                                     "inc %rax",
                                     "neg %rax",
                                     "not %rax",
                                     "test %rcx, %rax",
                                     "imul %rcx, %rax",
                                     "shl %cl, %rax",
                                     "sar $3, %rax",
                                     "shl $0, %rax",
                                     "shr $32, %eax",
                                     "rol %cl, %rax",
                                     "ror $1, %rax",
                                     "rcl $1, %rax",
                                     "bt %rcx, %rax",
                                     "bsf %rcx, %rax",
                                     "shld %cl, %rcx, %rax",
                                     "setle %al",
                                     "cmovp %rcx, %rax",
                                     "cmc",
                                     "lahf",
                                     "sahf",
                                     "pushfq; pop %rax"};
  constexpr u64 kFlagBits[] = {0x1, 0x4, 0x10, 0x40, 0x80, 0x800};  // in the order of x86::Flags
  struct State {
    u64 result;
    u64 flags;
  };
  constexpr size_t kPage = 4096;
  void* const page = mmap(nullptr, kPage, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(page, MAP_FAILED);
  // UBSan reads the bytes before a function that is called by pointer.
  void* const start = static_cast<char*>(page) + 16;
  const auto run = reinterpret_cast<State (*)(u64 rax, u64 rcx, u64 flags)>(start);

  Dice dice(1);
  for (const char* text : kInstructions) {
    const Assembled code(
        fmt::format("start: mov %rdi, %rax; mov %rsi, %rcx; push %rdx; popfq; here: {}; pushfq; pop %rdx; ret", text));
    std::memcpy(start, code.bytes_at("start").data(), code.bytes_at("start").size());
    const Instruction instruction = decode(code.bytes_at("here"), 0).value().instruction;
    u64 killed = 0;
    for (int i = 0; i < 6; i++) killed |= (instruction.flags_killed >> i & 1) * kFlagBits[i];
    for (int round = 0; round < 600; round++) {
      const u64 a = u64{dice.below(~u32{0})} << dice.below(40);
      const u64 b = dice.below(4) * 16;
      const u64 flags = dice.below(0x1000) & 0x8d5;
      if ((instruction.flags_read >> round % 6 & 1) != 0) continue;
      const State one = run(a, b, flags);
      const State other = run(a, b, flags ^ kFlagBits[round % 6]);
      ASSERT_EQ(one.result, other.result) << text;
      ASSERT_EQ(one.flags & killed, other.flags & killed) << text;
    }
  }
  munmap(page, kPage);
  EXPECT_EQ(decoded("add %rcx, %rax").flags_killed, kAllFlags);
  EXPECT_EQ(decoded("inc %rax").flags_killed, kFlagsOfIncrement);
  EXPECT_EQ(decoded("adc %rcx, %rax").flags_read, kCarry);
}

TEST(Assembler, EveryMemoryOperandDecodesToItself) {
  Dice dice(1);
  for (u8 base = rax; base <= kNoRegister; base++) {
    for (u8 index = rax; index <= kNoRegister; index++) {
      if (index == rsp || index == kRip || (base == kRip && index != kNoRegister)) continue;
      for (const i32 displacement : {0, 127, 128, -128, -129}) {
        const auto to = static_cast<Register>(dice.below(16));
        const Memory memory{Register(base), Register(index), static_cast<u8>(index < kRip ? 1 << dice.below(4) : 1),
                            displacement};
        Assembler assembler;
        assembler.with_memory(opcodes::kLoad, to, memory);
        const std::vector<u8> bytes = assembler.finish().bytes;
        ASSERT_EQ(decode(bytes, 0).value().instruction.length, bytes.size());
        const Operands operands = operands_of(bytes);
        const Memory& found = operands.at[1].address;
        ASSERT_TRUE(operands.at[0].is(to));
        ASSERT_EQ(std::tie(found.base, found.index, found.scale, found.displacement),
                  std::tie(memory.base, memory.index, memory.scale, memory.displacement));
      }
    }
  }
}

TEST(Assembler, ConstantsTakeTheirShortestForm) {
  for (const i32 constant : {1, 127, 128, -128, -129, 1 << 30}) {
    Assembler assembler;
    assembler.add(opcodes::at(r13, 0), constant);
    const Assembled expected(fmt::format("here: addq ${}, (%r13)", constant));
    EXPECT_EQ(to_text(assembler.finish().bytes), to_text(expected.bytes_at("here"))) << constant;
  }
}

// Widening one jump can push others out of reach, and changes the padding after it.
TEST(Assembler, JumpsAndFixupsSurviveRelaxation) {
  struct Jump {
    u32 position;
    u32 label;
    Condition condition;
  };
  for (u32 seed = 0; seed < 200; seed++) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    Assembler assembler;
    const u32 labels = 1 + dice.below(30);
    for (u32 i = 0; i < labels; i++) assembler.new_label();
    std::vector<Jump> jumps;
    for (u32 label = 0; label < labels; label++) {
      if (dice.one_in(4)) assembler.align(16, static_cast<u8>(1 + dice.below(15)));
      assembler.bind(label);
      // A mark by which to know the label.
      assembler.with_constant(0, rax, static_cast<i32>(label));
      for (u32 n = dice.below(30); n > 0; n--) assembler.push(rbx);
      if (dice.one_in(3)) assembler.call({.id = label});
      jumps.push_back({assembler.position(), dice.below(labels), Condition(dice.below(kAlways + 1))});
      assembler.jump(jumps.back().condition, jumps.back().label);
    }
    const Assembler::Code code = assembler.finish();
    const Bytes bytes = code.bytes;
    for (u32 at = 0; at < bytes.size();) at = decode(bytes.subspan(at), at).value().instruction.end();
    for (const Jump& jump : jumps) {
      const u32 at = assembler.offset_of(jump.position);
      const Instruction found = decode(bytes.subspan(at), at).value().instruction;
      ASSERT_EQ(found.flow == Flow::jump ? kAlways : Condition(found.field), jump.condition);
      ASSERT_EQ(found.target(), assembler.offset_of_label(jump.label));
      ASSERT_EQ(operands_of(bytes.subspan(found.target())).at[1].value, jump.label);
      // Padding may shrink after a jump was widened, so only a near target proves that it should be short.
      ASSERT_TRUE(found.length == 2 || std::abs(found.value - static_cast<i32>(at)) > 64);
    }
    for (const Fixup& fixup : code.fixups) ASSERT_EQ(bytes[fixup.offset - 1], 0xe8);
  }
}

}  // namespace
}  // namespace tally::x86
