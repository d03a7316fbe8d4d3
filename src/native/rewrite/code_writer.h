// Writes the two fragments of one function, and keeps track of what each stretch of them means: to the solver (spans),
// to unwinders (frames) and to a reader (notes).
#pragma once

#include <array>
#include <functional>

#include "native/rewrite/job.h"

namespace tally::rewrite {

enum class Place : u8 { main, side };

struct Label {
  Place place = Place::main;
  u32 id = 0;
};

class CodeWriter {
 public:
  CodeWriter(const Job& job, const cfg::Function& function, FunctionCode& code)
      : job_(job), function_(function), code_(code) {}

  x86::Assembler& assembler() { return current().assembler; }
  Place place() const { return place_; }
  void move_to(Place place) { place_ = place; }

  Label new_label(Place place) { return {place, draft(place).assembler.new_label()}; }
  void bind(Label label) { assembler().bind(label.id); }
  // May take the short form.
  void jump(x86::Condition condition, Label label);
  // For an instruction whose size must be known at once.
  x86::Reference reference(Label label);

  // Writes a stub at `label` after the blocks of its fragment.
  void defer(Label label, std::function<void()> write);
  void write_deferred(Place place);

  void span(abi::Span::State state, u32 block);
  // From here on the frame is as at this original address, or unknown for cfg::kNone.
  void frame_as_at(u32 address);
  // From here on rsp is not what any rule says. Returns what to give to frame_as_at() afterwards.
  u32 frame_unknown();
  u32 frame() { return current().frames.back().address; }
  void note(const char* reason, std::optional<u32> original = std::nullopt);

  // Assembles the fragments and stores them in the FunctionCode. After it, positions can be converted.
  void finish();
  u32 offset_of(Place place, u32 position) const {
    return drafts_[static_cast<int>(place)].assembler.offset_of(position);
  }

 private:
  struct FrameMark {
    u32 position;
    u32 address;
  };
  struct Draft {
    x86::Assembler assembler;
    std::vector<abi::Span> spans;
    std::vector<FrameMark> frames;
    std::vector<Note> notes;
    std::vector<std::pair<Label, std::function<void()>>> stubs;
  };

  Draft& draft(Place place) { return drafts_[static_cast<int>(place)]; }
  Draft& current() { return draft(place_); }
  void finish(Draft& from, Fragment& fragment);
  void describe_frames(const unwind::Fde& fde);

  const Job& job_;
  const cfg::Function& function_;
  FunctionCode& code_;
  std::array<Draft, 2> drafts_;
  Place place_ = Place::main;
  std::vector<Label> referenced_;
};

}  // namespace tally::rewrite
