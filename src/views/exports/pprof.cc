// pprof's profile.proto, gzipped.
//
// A pprof sample is a whole stack of addresses. tally has each metric by stack of functions and, separately, by
// instruction. Joining the two would be a guess, so each is a sample type of its own: `d1_misses` by stack, and
// `d1_misses_by_line`. A sample has values for the types of one kind, and zeros for the others.
#include <zlib.h>
#include <protozero/pbf_writer.hpp>

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "base/support/error.h"
#include "base/support/text.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"
#include "profile/names/distinct_names.h"
#include "profile/names/names.h"
#include "views/exports/whole_stacks.h"
#include "views/exports/writers.h"
#include "views/report/notes.h"

namespace tally::exports {
namespace {

using Message = protozero::pbf_writer;

// The field numbers of profile.proto.
namespace profile_field {
enum : u32 { sample_type = 1, sample, mapping, location, function, string_table, comment = 13, default_sample_type };
}
namespace value_type_field {
enum : u32 { type = 1, unit };
}
namespace sample_field {
enum : u32 { location_id = 1, value, label };
}
namespace label_field {
enum : u32 { key = 1, str };
}
namespace mapping_field {
enum : u32 { id = 1, start, limit, offset, filename, build_id, has_functions, has_files, has_lines, has_inlines };
}
namespace location_field {
enum : u32 { id = 1, mapping_id, address, line };
}
namespace line_field {
enum : u32 { function_id = 1, line };
}
namespace function_field {
enum : u32 { id = 1, name, system_name, filename, start_line };
}

constexpr size_t kChunkSize = 1 << 20;

class GzipStream {
 public:
  explicit GzipStream(OutputFile& output) : output_(output) {
    constexpr int kGzipWindow = 15 + 16;
    if (deflateInit2(&stream_, Z_BEST_SPEED, Z_DEFLATED, kGzipWindow, 8, Z_DEFAULT_STRATEGY) != Z_OK)
      fail("out of memory");
  }
  GzipStream(const GzipStream&) = delete;
  GzipStream& operator=(const GzipStream&) = delete;
  ~GzipStream() { deflateEnd(&stream_); }

  void write(std::string& data, bool is_last) {
    stream_.next_in = reinterpret_cast<u8*>(data.data());
    stream_.avail_in = data.size();
    do {
      std::array<u8, 1 << 16> packed;
      stream_.next_out = packed.data();
      stream_.avail_out = packed.size();
      deflate(&stream_, is_last ? Z_FINISH : Z_NO_FLUSH);
      output_.write(Bytes(packed).first(packed.size() - stream_.avail_out));
    } while (stream_.avail_out == 0);
  }

 private:
  OutputFile& output_;
  z_stream stream_{};
};

struct SampleType {
  std::string name;
  Metric metric;
  bool is_by_stack = false;
};

std::vector<SampleType> sample_types(const Profile& profile) {
  std::vector<SampleType> types;
  for (const Metric& metric : metrics_of(profile)) {
    const bool is_by_stack =
        std::ranges::any_of(profile.threads, [&](const Thread& thread) { return total_of(thread, metric.name) > 0; });
    if (is_by_stack && !metric.is_per_function) {
      types.push_back({metric.name == kInstructions ? "lines" : metric.name + "_by_line", metric});
    }
    types.push_back({metric.name, metric, is_by_stack});
  }
  // Scripts may choose a type by its number, and `calls` has always been the first.
  std::ranges::stable_partition(types, [](const SampleType& type) { return type.name == kCalls; });
  return types;
}

struct Line {
  u64 function = 0;
  u32 number = 0;
};

// Repeated fields may come in any order, so each string, function and location is written when it is first used.
class Writer {
 public:
  explicit Writer(const Request& request)
      : request_(request),
        profile_(request.profile),
        types_(sample_types(profile_)),
        names_(profile_, DistinctNames::Among::all_functions),
        gzip_(*request.file) {}

  void write() {
    string_id("");
    write_sample_types();
    for (const std::string& note : report::gap_notes(profile_)) add_to_profile(profile_field::comment, string_id(note));
    // pprof takes the first mapping for the program.
    for (const bool is_program : {true, false}) {
      for (ModuleId id = 0; id < profile_.modules.size(); id++) {
        if (profile_.modules[id].is_program == is_program) write_mapping(id);
      }
    }
    for (ModuleId id = 0; id < profile_.modules.size(); id++) {
      if (request_.is_chosen[id]) write_addresses(id);
    }
    const std::optional<std::vector<Thread>> folded = fold_if_too_deep(profile_.threads);
    const std::vector<Thread>& threads = folded ? *folded : profile_.threads;
    warn_of_folded_frames(threads, request_.options.metric);
    for (const Thread& thread : threads) write_stacks(thread);
    gzip_.write(buffer_, true);
  }

 private:
  void add_to_profile(u32 field, u64 value) { Message(buffer_).add_uint64(field, value); }

  template <typename Fill>
  void add_message(u32 field, const Fill& fill) {
    std::string content;
    Message message(content);
    fill(message);
    Message(buffer_).add_message(field, content);
    if (buffer_.size() < kChunkSize) return;
    gzip_.write(buffer_, false);
    buffer_.clear();
  }

  u64 string_id(std::string_view text) {
    const auto [entry, is_new] = strings_.try_emplace(std::string(text), strings_.size());
    if (is_new) Message(buffer_).add_string(profile_field::string_table, printable(text));
    return entry->second;
  }

  void write_sample_types() {
    for (const SampleType& type : types_) {
      add_message(profile_field::sample_type, [&](Message& message) {
        message.add_uint64(value_type_field::type, string_id(type.name));
        message.add_uint64(value_type_field::unit, string_id(type.metric.unit));
      });
      if (type.metric.kind == MetricKind::exact || type.name != type.metric.name) continue;
      add_to_profile(profile_field::comment, string_id(type.name + " is " + report::describe_kind(type.metric)));
    }
    add_to_profile(profile_field::default_sample_type, string_id(request_.options.metric));
  }

  void write_mapping(ModuleId module) {
    using namespace mapping_field;
    add_message(profile_field::mapping, [&](Message& message) {
      message.add_uint64(id, module + 1);
      message.add_uint64(limit, ~u64{0});
      message.add_uint64(filename, string_id(profile_.modules[module].path));
      message.add_uint64(build_id, string_id(profile_.modules[module].build_id));
      for (const u32 flag : {has_functions, has_files, has_lines, has_inlines}) message.add_bool(flag, true);
    });
  }

  u64 function_id(std::string_view symbol, const std::string& shown, std::string_view file, u32 start_line) {
    const auto [entry, is_new] = functions_.try_emplace({string_id(shown), string_id(file)}, functions_.size() + 1);
    const std::pair<u64, u64> strings = entry->first;
    const u64 number = entry->second;
    if (!is_new) return number;
    add_message(profile_field::function, [&](Message& message) {
      message.add_uint64(function_field::id, number);
      message.add_uint64(function_field::name, strings.first);
      // pprof shortens a name that equals its symbol and looks like C++, which would merge overloads.
      if (symbol != shown) message.add_uint64(function_field::system_name, string_id(symbol));
      message.add_uint64(function_field::filename, strings.second);
      message.add_uint64(function_field::start_line, start_line);
    });
    return number;
  }

  u64 function_id(Frame frame, const symbols::SourceFrame* source) {
    const auto [entry, is_new] = frame_functions_.try_emplace({frame, source != nullptr ? source->at.file : ""});
    if (is_new) {
      entry->second = function_id(frame_symbol(profile_, frame), names_[frame], entry->first.second,
                                  source != nullptr ? source->function->line : 0);
    }
    return entry->second;
  }

  // A mangled name identifies a function. Without one, as for two lambdas or static overloads, its place does.
  const std::string& inlined_name(const symbols::SourceFunction& function) {
    std::string name = symbols::source_function_name(function);
    const bool is_mangled = function.linkage_name != function.name;
    const auto [entry, is_new] =
        inlined_names_.try_emplace({name, function.file, function.line, is_mangled ? 0 : function.column});
    if (!is_new) return entry->second;
    if (!inlined_names_in_use_.insert(name).second) {
      name += fmt::format(" ({}:{}", base_name(function.file), function.line);
      name += inlined_names_in_use_.insert(name).second ? ")" : fmt::format(":{})", function.column);
    }
    return entry->second = name;
  }

  u64 add_location(ModuleId module, u64 address, const std::vector<Line>& lines) {
    add_message(profile_field::location, [&](Message& message) {
      message.add_uint64(location_field::id, ++locations_);
      if (module != kNoModule) message.add_uint64(location_field::mapping_id, module + 1);
      message.add_uint64(location_field::address, address);
      for (const Line& line : lines) {
        Message nested(message, location_field::line);
        nested.add_uint64(line_field::function_id, line.function);
        nested.add_uint64(line_field::line, line.number);
      }
    });
    return locations_;
  }

  std::vector<symbols::SourceFrame> frames_at(ModuleId module, u64 address) {
    if (module == kNoModule || !request_.is_chosen[module]) return {};
    return request_.binaries.debug_info(module).frames_at(address);
  }

  u64 instruction_location(Frame function, u64 address) {
    const auto frames = frames_at(function.module, address);
    std::vector<Line> lines;
    for (size_t i = 0; i + 1 < frames.size(); i++) {
      const symbols::SourceFunction& inlined = *frames[i].function;
      const auto [entry, is_new] = inlined_functions_.try_emplace({&inlined, frames[i].at.file});
      if (is_new)
        entry->second = function_id(inlined.linkage_name, inlined_name(inlined), frames[i].at.file, inlined.line);
      lines.push_back({entry->second, frames[i].at.line});
    }
    lines.push_back(frames.empty() ? Line{function_id(function, nullptr)}
                                   : Line{function_id(function, &frames.back()), frames.back().at.line});
    return add_location(function.module, address, lines);
  }

  // This has no line, since a stack does not say where in the function its instructions ran.
  u64 frame_location(Frame frame) {
    const auto [entry, is_new] = frame_locations_.try_emplace(frame);
    if (!is_new) return entry->second;
    const auto frames = frames_at(frame.module, frame.address);
    const Line line{function_id(frame, frames.empty() ? nullptr : &frames.back())};
    return entry->second = add_location(frame.module, frame.address, {line});
  }

  // The frame of a caller, at the instruction that made the call.
  u64 site_location(Frame caller, u64 site) {
    const auto [entry, is_new] = site_locations_.try_emplace({caller, site});
    if (is_new) entry->second = instruction_location(caller, site);
    return entry->second;
  }

  // Each label is the ids of two strings.
  using Labels = std::vector<std::pair<u64, u64>>;

  void add_sample(const std::vector<u64>& locations, std::vector<u64>& values, const Labels& labels = {}) {
    for (u64& value : values) value = std::min<u64>(value, std::numeric_limits<i64>::max());
    add_message(profile_field::sample, [&](Message& message) {
      message.add_packed_uint64(sample_field::location_id, locations.begin(), locations.end());
      message.add_packed_uint64(sample_field::value, values.begin(), values.end());
      for (const auto& [key, text] : labels) {
        Message label(message, sample_field::label);
        label.add_uint64(label_field::key, key);
        label.add_uint64(label_field::str, text);
      }
    });
  }

  void write_addresses(ModuleId id) {
    const Module& module = profile_.modules[id];
    std::map<std::pair<u64, bool>, std::vector<u64>> samples;
    for (size_t i = 0; i < types_.size(); i++) {
      if (types_[i].is_by_stack) continue;
      for (const auto& [address, value] : address_values(module, types_[i].metric.name)) {
        samples.try_emplace(samples.end(), {address, types_[i].metric.is_per_function}, types_.size())->second[i] =
            value;
      }
    }
    for (auto& [place, values] : samples) {
      const auto [address, is_whole_function] = place;
      const Frame function{id, function_at(module, address)->address};
      add_sample({is_whole_function ? frame_location(function) : instruction_location(function, address)}, values);
    }
  }

  void write_stacks(const Thread& thread) {
    const std::vector<StackNode>& nodes = thread.stacks;
    std::vector<std::vector<u64>> by_type(types_.size());
    for (size_t i = 0; i < types_.size(); i++) {
      if (types_[i].is_by_stack) by_type[i] = node_values(thread, types_[i].metric.name);
    }
    Labels labels{{string_id("thread"), string_id(fmt::format("{} {}", thread.name, thread.id))}};
    if (!thread.program.empty()) labels.emplace_back(string_id("program"), string_id(thread.program));
    std::vector<u64> own(nodes.size());
    std::vector<u64> called_from(nodes.size());
    std::vector<u64> stack;
    std::vector<u64> values(types_.size());
    for (u32 index = 0; index < nodes.size(); index++) {
      const StackNode& node = nodes[index];
      own[index] = frame_location(node.frame);
      if (node.parent != kNoNode) {
        const Frame caller = nodes[node.parent].frame;
        called_from[index] =
            node.site == 0 || caller.module == kNoModule ? own[node.parent] : site_location(caller, node.site);
      }
      if (!request_.wants(node.frame)) continue;
      stack = {own[index]};
      for (u32 at = index; nodes[at].parent != kNoNode; at = nodes[at].parent) stack.push_back(called_from[at]);
      for (size_t i = 0; i < types_.size(); i++) values[i] = types_[i].is_by_stack ? by_type[i][index] : 0;
      add_sample(stack, values, labels);
    }
  }

  const Request& request_;
  const Profile& profile_;
  std::vector<SampleType> types_;
  DistinctNames names_;
  GzipStream gzip_;
  std::string buffer_;
  u64 locations_ = 0;
  std::unordered_map<std::string, u64> strings_;
  std::map<std::pair<u64, u64>, u64> functions_;  // by the strings of name and file
  std::map<std::pair<Frame, std::string_view>, u64> frame_functions_;
  std::map<std::pair<const symbols::SourceFunction*, std::string_view>, u64> inlined_functions_;
  std::map<std::tuple<std::string, std::string_view, u32, u32>, std::string> inlined_names_;
  std::set<std::string> inlined_names_in_use_;
  std::map<Frame, u64> frame_locations_;
  std::map<std::pair<Frame, u64>, u64> site_locations_;
};

}  // namespace

void write_pprof(const Request& request) { Writer(request).write(); }

}  // namespace tally::exports
