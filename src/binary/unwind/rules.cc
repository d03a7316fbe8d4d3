#include "binary/unwind/rules.h"

#include <algorithm>
#include <utility>

#include "base/support/error.h"

namespace tally::unwind {
namespace {

constexpr std::string_view kWhat = "its unwind table";
constexpr size_t kMaxRememberedRows = 256;

// DW_CFA_*. The first three keep an operand in their low six bits.
enum Operation : u8 {
  advance_small = 0x40,
  offset_small = 0x80,
  restore_small = 0xc0,
  nop = 0x00,
  advance1 = 0x02,
  advance2 = 0x03,
  advance4 = 0x04,
  offset_unsigned = 0x05,
  restore = 0x06,
  undefined = 0x07,
  same_value = 0x08,
  in_register = 0x09,
  remember_state = 0x0a,
  restore_state = 0x0b,
  frame_unsigned = 0x0c,
  frame_register = 0x0d,
  frame_offset_unsigned = 0x0e,
  frame_expression = 0x0f,
  expression = 0x10,
  offset_signed = 0x11,
  frame_signed = 0x12,
  frame_offset_signed = 0x13,
  value_offset_unsigned = 0x14,
  value_offset_signed = 0x15,
  value_expression = 0x16,
  arguments_size = 0x2e,
  offset_negated = 0x2f,
};

class Interpreter {
 public:
  Interpreter(const Cie& cie, u64 start, u64 last_address) : cie_(cie), last_address_(last_address) {
    row_.address = start;
  }

  FrameRules run(Bytes program) {
    execute(cie_.instructions);
    initial_ = row_;
    execute(program);
    if (row_.address <= last_address_ || rules_.rows.empty()) rules_.rows.push_back(row_);
    return std::move(rules_);
  }

 private:
  void execute(Bytes program) {
    for (ByteReader in(program, kWhat); !in.at_end() && row_.address <= last_address_;) {
      const u8 byte = in.read<u8>();
      const u8 operand = byte & 0x3f;
      switch (byte & 0xc0) {
        case advance_small: advance(operand); break;
        case offset_small: rule(operand) = {Rule::at_offset, 0, scaled(in.uleb())}; break;
        case restore_small: restore_rule(operand); break;
        default:
          if (!execute_general(byte, in)) execute_on_register(byte, in);
      }
    }
  }

  bool execute_general(u8 operation, ByteReader& in) {
    switch (operation) {
      case nop: break;
      case advance1: advance(in.read<u8>()); break;
      case advance2: advance(in.read<u16>()); break;
      case advance4: advance(in.read<u32>()); break;
      case remember_state:
        if (remembered_.size() == kMaxRememberedRows) fail_damaged(kWhat);
        remembered_.push_back(row_);
        break;
      case restore_state:
        if (remembered_.empty()) break;
        row_.frame = remembered_.back().frame;
        row_.registers = remembered_.back().registers;
        remembered_.pop_back();
        break;
      case frame_unsigned: row_.frame = {Rule::is_offset, base(in), static_cast<i32>(in.uleb())}; break;
      case frame_signed: row_.frame = {Rule::is_offset, base(in), scaled(in.sleb())}; break;
      case frame_register: row_.frame = {Rule::is_offset, base(in), last_offset_}; break;
      case frame_offset_unsigned: set_frame_offset(static_cast<i32>(in.uleb())); break;
      case frame_offset_signed: set_frame_offset(scaled(in.sleb())); break;
      case frame_expression: row_.frame = {Rule::is_expression, 0, read_expression(in)}; break;
      case arguments_size: row_.pushed_arguments = static_cast<u32>(in.uleb()); break;
      default: return false;
    }
    if (row_.frame.kind == Rule::is_offset) last_offset_ = row_.frame.value;
    return true;
  }

  void execute_on_register(u8 operation, ByteReader& in) {
    const u64 number = in.uleb();
    Rule& target = rule(number);
    switch (operation) {
      case offset_unsigned: target = {Rule::at_offset, 0, scaled(in.uleb())}; break;
      case offset_signed: target = {Rule::at_offset, 0, scaled(in.sleb())}; break;
      case offset_negated: target = {Rule::at_offset, 0, scaled(-in.uleb())}; break;
      case value_offset_unsigned: target = {Rule::is_offset, 0, scaled(in.uleb())}; break;
      case value_offset_signed: target = {Rule::is_offset, 0, scaled(in.sleb())}; break;
      case restore: restore_rule(number); break;
      case undefined: target = {Rule::undefined}; break;
      case same_value: target = {}; break;
      case in_register: target = {Rule::in_register, 0, static_cast<i32>(in.uleb())}; break;
      case expression: target = {Rule::at_expression, 0, read_expression(in)}; break;
      case value_expression: target = {Rule::is_expression, 0, read_expression(in)}; break;
      default: fail("its unwind table has the unknown instruction {:#x}", operation);
    }
  }

  void advance(u64 distance) {
    if (distance * cie_.code_alignment == 0) return;
    rules_.rows.push_back(row_);
    row_.address += distance * cie_.code_alignment;
  }

  void set_frame_offset(i32 offset) {
    last_offset_ = offset;
    if (row_.frame.kind == Rule::is_offset) row_.frame.value = offset;
  }

  // Unwinders on x86-64 restore no register beyond the return address.
  Rule& rule(u64 number) { return number <= kReturnAddress ? row_.registers[number] : ignored_; }
  void restore_rule(u64 number) { rule(number) = number <= kReturnAddress ? initial_.registers[number] : Rule{}; }
  i32 scaled(u64 factor) const { return static_cast<i32>(factor * static_cast<u64>(cie_.data_alignment)); }
  static u8 base(ByteReader& in) { return static_cast<u8>(in.uleb()); }

  i32 read_expression(ByteReader& in) {
    rules_.expressions.push_back(in.take(in.uleb()));
    return static_cast<i32>(rules_.expressions.size() - 1);
  }

  const Cie& cie_;
  u64 last_address_;
  FrameRules rules_;
  Row row_;
  Row initial_;
  Rule ignored_;
  i32 last_offset_ = 0;
  std::vector<Row> remembered_;
};

// The PLT's frame is rsp + 8 + ((rip & 15) >= N) * 8. Returns N.
std::optional<u64> plt_push_end(Bytes expression) {
  constexpr u8 kPattern[] = {0x77, 0x08, 0x80, 0x00, 0x3f, 0x1a, 0x00, 0x2a, 0x33, 0x24, 0x22};
  constexpr size_t kLimitIndex = 6;
  constexpr u8 kLiteralZero = 0x30;
  if (expression.size() != sizeof kPattern) return std::nullopt;
  for (size_t i = 0; i < sizeof kPattern; i++) {
    if (i != kLimitIndex && expression[i] != kPattern[i]) return std::nullopt;
  }
  return expression[kLimitIndex] - kLiteralZero;
}

}  // namespace

Row FrameRules::at(u64 address) const {
  const auto after = std::ranges::upper_bound(rows, address, {}, &Row::address);
  Row row = after == rows.begin() ? rows.front() : after[-1];
  if (row.frame.kind != Rule::is_expression) return row;
  if (const std::optional<u64> limit = plt_push_end(expressions[row.frame.value])) {
    row.frame = {Rule::is_offset, kStackPointer, (address & 15) >= *limit ? 16 : 8};
  }
  return row;
}

std::pair<u64, u64> FrameRules::extent_at(u64 address) const {
  const auto after = std::ranges::upper_bound(rows, address, {}, &Row::address);
  if (after == rows.begin() || after[-1].frame.kind == Rule::is_expression) return {address, address + 1};
  return {after[-1].address, after == rows.end() ? ~u64{0} : after->address};
}

FrameRules run_program(const Cie& cie, const Fde& fde, u64 last_address) {
  return Interpreter(cie, fde.start, last_address).run(fde.instructions);
}

void ProgramWriter::set(u32 offset, const Row& row, const FrameRules& rules) {
  if (row.frame != row_.frame) {
    advance(offset);
    write_frame_rule(row.frame, rules);
  }
  if (row.registers != row_.registers) {
    advance(offset);
    for (u8 number = 0; number <= kReturnAddress; number++) {
      if (row.registers[number] != row_.registers[number]) write_register_rule(number, row.registers[number], rules);
    }
  }
  if (row.pushed_arguments != row_.pushed_arguments) {
    advance(offset);
    out_.byte(arguments_size);
    out_.uleb(row.pushed_arguments);
  }
  row_ = row;
}

void ProgramWriter::set_unknown(u32 offset) {
  Row row = row_;
  if (row.frame.kind == Rule::same) row.frame = {Rule::is_offset, kStackPointer, 8};
  row.registers[kReturnAddress] = {Rule::undefined};
  set(offset, row, {});
}

void ProgramWriter::advance(u32 offset) {
  const u32 distance = offset - std::exchange(offset_, offset);
  if (distance == 0) return;
  if (distance < 0x40) {
    out_.byte(advance_small | distance);
  } else if (distance <= 0xffff) {
    out_.byte(advance2);
    out_.write(static_cast<u16>(distance));
  } else {
    out_.byte(advance4);
    out_.write(distance);
  }
}

void ProgramWriter::write_expression(const Rule& rule, const FrameRules& rules) {
  out_.uleb(rules.expressions[rule.value].size());
  out_.append(rules.expressions[rule.value]);
}

void ProgramWriter::write_frame_rule(const Rule& rule, const FrameRules& rules) {
  if (rule.kind == Rule::is_expression) {
    out_.byte(frame_expression);
    return write_expression(rule, rules);
  }
  const bool keeps_base = row_.frame.kind == Rule::is_offset && row_.frame.base == rule.base;
  out_.byte(keeps_base ? frame_offset_signed : frame_signed);
  if (!keeps_base) out_.uleb(rule.base);
  out_.sleb(rule.value);
}

void ProgramWriter::write_register_rule(u8 number, const Rule& rule, const FrameRules& rules) {
  constexpr Operation kOperationOfKind[] = {same_value,  undefined,  offset_signed,   value_offset_signed,
                                            in_register, expression, value_expression};
  out_.byte(kOperationOfKind[rule.kind]);
  out_.byte(number);
  if (rule.kind == Rule::at_offset || rule.kind == Rule::is_offset) out_.sleb(rule.value);
  if (rule.kind == Rule::in_register) out_.uleb(static_cast<u32>(rule.value));
  if (rule.kind == Rule::at_expression || rule.kind == Rule::is_expression) write_expression(rule, rules);
}

}  // namespace tally::unwind
