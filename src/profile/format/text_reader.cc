#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

#include "base/support/error.h"
#include "profile/format/container.h"
#include "profile/format/text.h"
#include "profile/format/words.h"
#include "profile/model/enum_names.h"
#include "profile/model/metrics.h"
#include "profile/model/normalize.h"
#include "profile/model/query.h"
#include "profile/model/recordings.h"

namespace tally {
namespace {

using format::excerpt;
using format::parse_address;
using format::WordReader;

template <typename Enum>
std::optional<Enum> find_enum(std::string_view word) {
  constexpr auto kWords = words_of(Enum{});
  const auto found = std::ranges::find(kWords, word);
  return found == kWords.end() ? std::nullopt : std::optional(static_cast<Enum>(found - kWords.begin()));
}

template <typename Enum>
Enum read_enum(WordReader& in, std::string_view what) {
  const std::string_view word = in.bare(what);
  if (const std::optional<Enum> value = find_enum<Enum>(word)) return *value;
  std::string choices;
  for (const std::string_view choice : words_of(Enum{})) {
    choices += fmt::format("{}{}", choices.empty() ? "" : ", ", choice);
  }
  fail("expected {} ({}), not {}", what, choices, excerpt(word));
}

u64 read_address(WordReader& in) { return parse_address(in.bare("an address")); }

std::string optional_text(WordReader& in) { return in.at_end() ? "" : in.text("a word"); }

std::vector<std::string> read_words(WordReader& in) {
  std::vector<std::string> words;
  while (!in.at_end()) words.push_back(in.text("a word"));
  return words;
}

Activations read_costs(WordReader& in) {
  return {in.number("a count"), in.number("the least cost"), in.number("the greatest cost")};
}

template <typename ThreadOrTrack>
ThreadOrTrack read_identity(WordReader& in) {
  return {in.number("a process id"), in.number("a thread id"), read_enum<ThreadKind>(in, "a kind"), in.text("a name")};
}

class TextReader {
 public:
  u64 line_number() const { return line_number_; }
  bool has_header() const { return has_header_; }

  Profile read_all(std::string_view text) {
    while (!text.empty()) {
      line_number_++;
      WordReader in(format::take_line(text));
      if (in.at_end()) continue;
      read_line(in);
      in.expect_end();
    }
    if (!has_ended_) fail("the text is cut short: its last line must be 'end'");
    close_counts();
    if (version_ == 1) mark_old_stacks(profile_);
    normalize(profile_);
    return std::move(profile_);
  }

 private:
  // A module may be named before its own line.
  struct Mention {
    std::string_view name;
    u64 first_line = 0;
    bool is_declared = false;
  };

  void read_line(WordReader& in) {
    using Reader = void (TextReader::*)(WordReader&);
    static constexpr std::pair<std::string_view, Reader> kReaders[] = {
        {"block", &TextReader::read_block},
        {"frame", &TextReader::read_frame},
        {"function", &TextReader::read_function},
        {"attribute", &TextReader::read_attribute},
        {"module", &TextReader::read_module},
        {"thread", &TextReader::read_thread},
        {"runs", &TextReader::read_runs},
        {"activations", &TextReader::read_activations},
        {"command", &TextReader::read_command},
        {"label", &TextReader::read_label},
        {"gap", &TextReader::read_gap},
        {"timeline", &TextReader::read_timeline},
        {"slice", &TextReader::read_slice},
        {"track", &TextReader::read_track},
        {"chunk", &TextReader::read_chunk},
        {"end", &TextReader::read_end},
        {"at", &TextReader::read_at},
        {"value", &TextReader::read_value},
        {"folded", &TextReader::read_folded},
        {"metric", &TextReader::read_metric},
        {"path", &TextReader::read_path},
        {"figure", &TextReader::read_figure},
        {"process", &TextReader::read_process},
        {"recording", &TextReader::read_recording},
        {"region", &TextReader::read_region},
        {"part", &TextReader::read_part},
    };
    if (!has_header_) return read_header(in);
    if (has_ended_) fail("there is more after the 'end' line; to sum profiles, keep them in files of their own");
    const std::string_view keyword = in.bare("a keyword");
    if (const auto kind = find_enum<EdgeKind>(keyword)) return read_edge(in, *kind);
    if (const auto kind = find_enum<EventKind>(keyword)) return read_event(in, *kind);
    for (const auto& [name, reader] : kReaders) {
      if (name == keyword) return (this->*reader)(in);
    }
    fail("{} does not start any kind of line; put # before a comment", excerpt(keyword));
  }

  void read_header(WordReader& in) {
    if (!in.accept(kTextMagic)) fail("no header");
    has_header_ = true;
    version_ = in.number("the format version");
    if (version_ > format::kVersion) format::fail_as_newer("this text", "format version", version_);
    if (version_ == 0) fail("there is no format version 0");
  }

  void read_end(WordReader&) { has_ended_ = true; }
  void read_runs(WordReader& in) { profile_.runs = in.number("the number of runs"); }
  void read_label(WordReader& in) { profile_.labels.push_back({in.text("a key"), in.text("a value")}); }

  void read_command(WordReader& in) { profile_.commands.push_back(read_words(in)); }

  void read_recording(WordReader& in) {
    profile_.recordings.push_back({in.text("an id"), in.number("the number of a snapshot"),
                                   in.number("the number of an earlier snapshot"), optional_text(in)});
  }

  void read_process(WordReader& in) {
    Process process{in.number("a process id"), in.number("its parent's id"), in.number("its order"), in.text("a name")};
    process.instructions = in.number("its instructions");
    process.exit = optional_text(in);
    process.command = read_words(in);
    profile_.processes.push_back(std::move(process));
  }

  void read_region(WordReader& in) { profile_.regions.push_back({in.text("a name"), read_costs(in)}); }

  // The whole profile, until the first 'part' line.
  Profile& counts() { return profile_.region_parts.empty() ? profile_ : profile_.region_parts.back().counts; }

  void require_whole() const {
    if (!profile_.region_parts.empty()) fail("this line must come before the first 'part' line");
  }

  void close_counts() {
    for (const Mention& mention : mentions_) {
      if (mention.is_declared) continue;
      line_number_ = mention.first_line;
      fail("no 'module' line declares {}", excerpt(mention.name));
    }
    close_chunk();
    mentions_.clear();
    module_ids_.clear();
    module_id_ = kNoModule;
  }

  void read_part(WordReader& in) {
    close_counts();
    profile_.region_parts.push_back({read_words(in)});
  }

  void read_metric(WordReader& in) {
    Metric& metric = counts().metrics.emplace_back(
        Metric{in.text("a name"), in.text("a unit"), read_enum<MetricKind>(in, "a kind of metric")});
    for (;;) {
      if (in.accept("samples")) {
        metric.samples = in.number("the number of samples");
      } else if (in.accept("runs_without")) {
        metric.runs_without = in.number("a number of runs");
      } else if (in.accept("peak")) {
        metric.is_peak = true;
      } else if (in.accept("per_function")) {
        metric.is_per_function = true;
      } else {
        return;
      }
    }
  }

  void add_value(WordReader& in, std::vector<Series>& list, u64 place) {
    const std::string metric = in.text("a metric");
    if (std::ranges::find(profile_.metrics, metric, &Metric::name) == profile_.metrics.end()) {
      fail("no 'metric' line above declares {}", excerpt(metric));
    }
    const u64 value = in.number("a value");
    series_of(list, metric, optional_text(in)).rows.push_back({place, value});
  }

  void read_at(WordReader& in) { add_value(in, module().series, read_address(in)); }

  void read_value(WordReader& in) {
    if (thread().stacks.empty()) fail("this line needs a 'frame' line before it");
    add_value(in, thread().series, thread().stacks.size() - 1);
  }

  void read_gap(WordReader& in) {
    require_whole();
    const auto kind = read_enum<GapKind>(in, "a kind of gap");
    const Frame place = read_place(in);
    const u64 count = in.number("a count");
    profile_.gaps.push_back({kind, place.module, place.address, optional_text(in), count});
  }

  ModuleId module_named(std::string_view name) {
    if (name.empty() || name.find_first_of(":*\"") != std::string_view::npos) {
      fail("{} cannot name a module", excerpt(name));
    }
    const auto [entry, is_new] = module_ids_.try_emplace(name, mentions_.size());
    if (is_new) {
      mentions_.push_back({name, line_number_});
      counts().modules.emplace_back();
    }
    return entry->second;
  }

  Frame parse_place(std::string_view word) {
    if (word == kFoldedCallsWord) return kFoldedCalls;
    if (word == kFoldedMiddleWord) return kFoldedMiddle;
    const size_t colon = word.find(':');
    const std::string_view name = word.substr(0, colon);
    return {name == "*" ? kNoModule : module_named(name),
            colon == std::string_view::npos ? 0 : parse_address(word.substr(colon + 1))};
  }

  Frame read_place(WordReader& in) { return parse_place(in.bare("MODULE:ADDRESS")); }

  void read_module(WordReader& in) {
    module_id_ = module_named(in.bare("a short name"));
    Mention& mention = mentions_[module_id_];
    if (std::exchange(mention.is_declared, true)) fail("the module {} is declared twice", excerpt(mention.name));
    module().path = in.text("a path");
    for (;;) {
      if (in.accept("architecture")) {
        module().architecture = read_enum<Architecture>(in, "an architecture");
      } else if (in.accept("build_id")) {
        module().build_id = in.text("a build id");
      } else if (in.accept("hash")) {
        module().content_hash = in.text("a content hash");
      } else if (in.accept("code")) {
        module().code_hash = in.text("a code hash");
      } else if (in.accept("program")) {
        module().is_program = true;
      } else {
        return;
      }
    }
  }

  Module& module() {
    if (module_id_ == kNoModule) fail("this line needs a 'module' line before it");
    return counts().modules[module_id_];
  }

  void read_path(WordReader& in) { module().other_paths.push_back(in.text("a path")); }

  void read_function(WordReader& in) {
    Function function{.address = read_address(in), .size = in.number("a size")};
    function.calls = in.number("the number of calls");
    if (!in.at_end()) function.symbol = in.text("a symbol");
    module().functions.push_back(std::move(function));
  }

  void read_block(WordReader& in) {
    const u64 address = read_address(in);
    const u64 count = in.number("a count");
    if (!in.accept("lengths")) fail("expected the word 'lengths' after the count");
    lengths_.clear();
    do {
      const u64 length = in.number("an instruction's length");
      if (length == 0 || length > 255) fail("an instruction is 1 to 255 bytes long, not {}", length);
      lengths_.push_back(length);
    } while (!in.at_end());
    module().add_block(address, count, lengths_);
    if (extent_of(module(), module().blocks.back()).end < address) fail("the block passes the last address");
  }

  void read_edge(WordReader& in, EdgeKind kind) {
    const u64 from = read_address(in);
    const std::string_view word = in.bare("a target");
    const bool names_module = word.find(':') != std::string_view::npos;
    const Frame to = names_module ? parse_place(word) : Frame{module_id_, parse_address(word)};
    if (names_module && to.module == kNoModule) fail("an edge must lead to a module, not to '*'");
    module().edges.push_back({from, to.address, in.number("a count"), to.module, kind, in.accept("indirect")});
  }

  void read_attribute(WordReader& in) {
    module().attributes.push_back({read_address(in), in.text("a key"), in.text("a value")});
  }

  void read_thread(WordReader& in) {
    counts().threads.push_back(read_identity<Thread>(in));
    thread().program = optional_text(in);
    path_.clear();
  }

  Thread& thread() {
    if (counts().threads.empty()) fail("this line needs a 'thread' line before it");
    return counts().threads.back();
  }

  void read_activations(WordReader& in) { thread().activations = read_costs(in); }

  void read_figure(WordReader& in) {
    thread().figures.push_back(
        {in.text("a name"), in.number("a value"), in.accept("greatest"), in.accept("at") ? read_place(in) : Frame{}});
  }

  void read_folded(WordReader& in) {
    FoldedTotal total{read_place(in), read_place(in), in.number("the number of calls")};
    total.self = in.number("its own instructions");
    total.inclusive = in.number("its inclusive instructions");
    thread().folded.push_back(total);
  }

  void read_frame(WordReader& in) {
    const auto index = static_cast<u32>(thread().stacks.size());
    const u64 depth = in.number("a depth");
    if (depth > path_.size()) fail("a frame at depth {} needs one at depth {} before it", depth, depth - 1);
    path_.resize(depth);
    const u32 parent = path_.empty() ? kNoNode : path_.back();
    thread().stacks.push_back({read_place(in), parent, in.number("the number of calls"), in.number("a weight")});
    path_.push_back(index);
    if (in.accept("site")) thread().stacks.back().site = read_address(in);
    if (in.accept("open") && std::exchange(thread().open_node, index) != kNoNode) {
      fail("only the innermost open frame of a thread is marked 'open'");
    }
  }

  void read_timeline(WordReader& in) { profile_.timeline.instructions_per_second = in.number("an instruction rate"); }

  void read_slice(WordReader& in) {
    require_whole();
    std::vector<Frame>& frames = profile_.timeline.frames;
    if (in.number("an index") != frames.size()) fail("expected slice {} here: they count up from 0", frames.size());
    frames.push_back(read_place(in));
  }

  void read_track(WordReader& in) {
    close_chunk();
    profile_.timeline.tracks.push_back(read_identity<Track>(in));
    clock_ = 0;
  }

  void read_chunk(WordReader&) {
    if (profile_.timeline.tracks.empty()) fail("this line needs a 'track' line before it");
    close_chunk();
    is_in_chunk_ = true;
  }

  void close_chunk() {
    if (std::exchange(is_in_chunk_, false)) profile_.timeline.tracks.back().chunks.push_back(encode_chunk(events_));
    events_.clear();
  }

  void read_event(WordReader& in, EventKind kind) {
    if (!is_in_chunk_ || events_.size() == kMaxChunkEvents) read_chunk(in);
    const u64 clock = in.number("a time");
    if (clock < std::exchange(clock_, clock)) fail("time goes back within a track");
    const bool has_slice = kind == EventKind::enter || !in.at_end();
    const u64 slice = has_slice ? in.number("the index of a slice") : 0;
    if (has_slice && slice >= profile_.timeline.frames.size()) fail("no line above declares slice {}", slice);
    events_.push_back({clock, static_cast<u32>(slice), kind});
  }

  Profile profile_;
  u64 line_number_ = 0;
  u64 version_ = 0;
  bool has_header_ = false;
  bool has_ended_ = false;
  std::vector<Mention> mentions_;
  std::unordered_map<std::string_view, ModuleId> module_ids_;
  ModuleId module_id_ = kNoModule;
  std::vector<u8> lengths_;
  std::vector<u32> path_;
  bool is_in_chunk_ = false;
  std::vector<Event> events_;
  u64 clock_ = 0;
};

}  // namespace

bool is_text_profile(std::string_view start) {
  if (start.starts_with(format::kByteOrderMark)) start.remove_prefix(format::kByteOrderMark.size());
  while (!start.empty()) {
    WordReader in(format::take_line(start));
    if (!in.at_end()) return in.accept(kTextMagic);
  }
  return false;
}

Profile parse_profile(std::string_view text, const std::string& name) {
  text = format::skip_byte_order_mark(text, name);
  TextReader reader;
  try {
    return reader.read_all(text);
  } catch (const Error& error) {
    if (reader.has_header()) fail("{}: line {}: {}", name, reader.line_number(), error.what());
    if (text.empty()) fail("{} is empty; make a profile with `tally record`", name);
    fail("{} is not a tally profile, or is damaged: line {} should be '{} {}' in the text form", name,
         reader.line_number(), kTextMagic, format::kVersion);
  }
}

}  // namespace tally
