#include "native/rewrite/code_writer.h"

#include <utility>

#include "binary/unwind/rules.h"

namespace tally::rewrite {
namespace {

constexpr u32 kUnknownFrame = cfg::kNone;

// Extends the last call site where the action is the same.
void add_call_site(std::vector<unwind::CallSite>& sites, u32 begin, u32 end, const unwind::CallSite& like) {
  if (!sites.empty() && sites.back().start + sites.back().size == begin &&
      sites.back().landing_pad == like.landing_pad && sites.back().action == like.action) {
    sites.back().size += end - begin;
  } else if (end > begin) {
    sites.push_back({begin, end - begin, like.landing_pad, like.action});
  }
}

}  // namespace

void CodeWriter::jump(x86::Condition condition, Label label) {
  if (label.place == place_) return assembler().jump(condition, label.id);
  assembler().jump(condition, reference(label));
}

x86::Reference CodeWriter::reference(Label label) {
  referenced_.push_back(label);
  return {kLabel, static_cast<u32>(referenced_.size() - 1)};
}

void CodeWriter::defer(Label label, std::function<void()> write) {
  draft(label.place).stubs.emplace_back(label, std::move(write));
}

void CodeWriter::write_deferred(Place place) {
  move_to(place);
  while (!current().stubs.empty()) {
    for (const auto& [label, write] : std::exchange(current().stubs, {})) {
      bind(label);
      write();
    }
  }
}

void CodeWriter::span(abi::Span::State state, u32 block) {
  std::vector<abi::Span>& spans = current().spans;
  // An empty span says nothing, unless it marks a return point.
  const bool is_empty = !spans.empty() && spans.back().copy == assembler().position();
  if (is_empty && spans.back().state != abi::Span::returned) spans.pop_back();
  spans.push_back({assembler().position(), block & ((1U << 29) - 1), state});
}

void CodeWriter::frame_as_at(u32 address) { current().frames.push_back({assembler().position(), address}); }

u32 CodeWriter::frame_unknown() {
  const u32 before = frame();
  frame_as_at(kUnknownFrame);
  return before;
}

void CodeWriter::note(const char* reason, std::optional<u32> original) {
  if (code_.is_explained) current().notes.push_back({assembler().position(), original, reason});
}

void CodeWriter::finish(Draft& from, Fragment& fragment) {
  fragment.code = from.assembler.finish();
  fragment.spans.assign(from.spans.begin(), from.spans.end());
  fragment.notes = std::move(from.notes);
  for (abi::Span& span : fragment.spans) span.copy = from.assembler.offset_of(span.copy);
  for (Note& note : fragment.notes) note.offset = from.assembler.offset_of(note.offset);
}

void CodeWriter::finish() {
  finish(draft(Place::main), code_.main);
  finish(draft(Place::side), code_.side);
  for (Fragment* fragment : {&code_.main, &code_.side}) {
    for (x86::Fixup& fixup : fragment->code.fixups) {
      if (fixup.kind != kLabel) continue;
      const Label label = referenced_[fixup.id];
      fixup.kind = label.place == Place::main ? kMainCode : kSideCode;
      fixup.addend = static_cast<i32>(draft(label.place).assembler.offset_of_label(label.id));
    }
  }
  const cfg::Image& image = job_.program.image;
  if (const unwind::Fde* fde = image.frames.find(image.base + function_.address)) describe_frames(*fde);
}

void CodeWriter::describe_frames(const unwind::Fde& fde) {
  const cfg::Image& image = job_.program.image;
  const u64 last_address = image.base + job_.program.last_of(job_.program.blocks[function_.end_block - 1]).end();
  const unwind::FrameRules rules = unwind::run_program(image.frames.cies[fde.cie], fde, last_address);
  const unwind::ExceptionTable table =
      fde.lsda != 0 ? unwind::read_exception_table(image.file, fde) : unwind::ExceptionTable();

  for (const auto& [from, fragment] :
       {std::pair(&draft(Place::main), &code_.main), {&draft(Place::side), &code_.side}}) {
    unwind::ProgramWriter program;
    std::pair<u64, u64> same_rules;  // the addresses to which the last row applies
    for (size_t i = 0; i < from->frames.size(); i++) {
      const FrameMark mark = from->frames[i];
      const u32 end = i + 1 < from->frames.size() ? from->frames[i + 1].position : from->assembler.position();
      if (end == mark.position) continue;
      const u64 address = image.base + mark.address;
      if (mark.address == kUnknownFrame || address - fde.start >= fde.size) {
        program.set_unknown(from->assembler.offset_of(mark.position));
        same_rules = {};
        continue;
      }
      if (address < same_rules.first || address >= same_rules.second) {
        program.set(from->assembler.offset_of(mark.position), rules.at(address), rules);
        same_rules = rules.extent_at(address);
      }
      if (const unwind::CallSite* site = table.find(address)) {
        add_call_site(fragment->call_sites, from->assembler.offset_of(mark.position), from->assembler.offset_of(end),
                      *site);
      }
    }
    fragment->frame_program = program.release();
  }
}

}  // namespace tally::rewrite
