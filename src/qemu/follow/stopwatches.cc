#include "qemu/follow/stopwatches.h"

#include <algorithm>

namespace tally::guest {

void Stopwatches::check_mask(ImageAddress place) {
  CpuRow& cpu = core_.row;
  if (!core_.model->are_interrupts_masked().value_or(false)) return note_unmasked();
  if (cpu.masked_context != kNone) return;
  cpu.masked_since = cpu.clock;
  cpu.masked_at = place;
  cpu.masked_node = core_.frames().top().node;
  cpu.masked_context = core_.guest.file.counters().contexts.index_of(core_.context());
}

void Stopwatches::note_unmasked() {
  CpuRow& cpu = core_.row;
  if (cpu.masked_context == kNone) return;
  Counters& counters = core_.guest.file.counters();
  ContextFigures& figures = counters.contexts.rows[cpu.masked_context].figures;
  if (cpu.clock - cpu.masked_since > figures.longest_masked) {
    figures.longest_masked = cpu.clock - cpu.masked_since;
    figures.masked_at = start_of_masked_stretch(counters, cpu, core_.frames().top().node);
  }
  cpu.masked_context = kNone;
}

// Under -icount, time also passes for a sleeping CPU while the others run.
i64 Stopwatches::now() const {
  const Guest& guest = core_.guest;
  return guest.clock ? guest.clock(guest.instructions_run() - core_.row.clock) : 0;
}

void Stopwatches::fall_asleep() {
  sleeper_ = &core_.context();
  sleeper_->figures.sleeps++;
  asleep_since_ = now();
}

void Stopwatches::wake() {
  if (sleeper_ != nullptr)
    std::exchange(sleeper_, nullptr)->figures.sleep_ns += std::max<i64>(now() - asleep_since_, 0);
}

}  // namespace tally::guest
