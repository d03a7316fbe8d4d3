// The counter files that a recording has handed out: one for each program of each process.
//
// Every descriptor that is handed out holds a shared lock, which the kernel keeps for as long as the file is open or
// mapped anywhere. So the recorder knows that a process has ended when it can take the lock itself. That needs no
// process ids, and a child that has only just been forked holds its parent's lock until it has a file of its own.
#pragma once

#include <map>
#include <memory>

#include "base/support/file.h"
#include "native/record/programs.h"
#include "native/solve/summation.h"

namespace tally::record {

// Some pages of a counter file, for what the recorder and a process change in turn.
class SharedPages {
 public:
  SharedPages(int file, u64 offset, u64 size);
  SharedPages(const SharedPages&) = delete;
  SharedPages& operator=(const SharedPages&) = delete;
  ~SharedPages();

  template <typename T>
  T& at(u64 offset = 0) const {
    return *reinterpret_cast<T*>(bytes_ + offset);
  }

 private:
  u8* bytes_;
  u64 size_;
};

// As in abi::FileHeader.
struct Switches {
  u32 switches = 0;
  u32 zeroings = 0;
};

// Who counts in a file. Process ids are the recorder's.
struct Owner {
  u64 id = 0;
  u64 parent = 0;
  std::shared_ptr<const Program> program;
};

class CounterFile {
 public:
  CounterFile(const abi::FileHeader& header, u64 number, Owner first_owner);

  // A new descriptor, with a lock of its own.
  Descriptor hand_out() const;
  bool is_in_use() const;
  int descriptor() const { return file_.get(); }
  u64 serial() const { return serial_; }
  const solve::CounterSource& source() const { return source_; }
  // The file's processes, oldest first.
  std::vector<solve::ProcessPlace> processes() const;

  // Gives the memory of a window back, and tells its process so.
  void free_window(u32 process_page, const std::vector<abi::Extent>& extents) const;
  void abandon() const;
  void set_switches(Switches switches) const;
  // Fails if the offset, which a process may have chosen, is outside the file.
  std::unique_ptr<SharedPages> map_page(u64 offset) const;

  Owner owner;
  bool has_mailboxes = false;

 private:
  Descriptor file_;
  u64 serial_;
  u64 number_;
  solve::CounterSource source_;
};

class CounterFiles {
 public:
  explicit CounterFiles(const abi::Settings& settings);
  CounterFiles(const CounterFiles&) = delete;
  CounterFiles& operator=(const CounterFiles&) = delete;
  // Tells the processes that still run that nobody reads their counts.
  ~CounterFiles();

  // Null if there is no such file.
  std::shared_ptr<CounterFile> find(u64 serial) const;
  // Where the recorder is short of descriptors, the result is `fallback` itself.
  std::shared_ptr<CounterFile> add(Owner owner, const std::shared_ptr<CounterFile>& fallback);
  std::vector<std::shared_ptr<CounterFile>> take_ended();
  std::vector<std::shared_ptr<CounterFile>> list() const;
  const std::map<u64, std::shared_ptr<CounterFile>>& in_use() const { return files_; }

 private:
  abi::FileHeader header_;
  std::map<u64, std::shared_ptr<CounterFile>> files_;  // by serial
  u64 count_ = 0;
};

}  // namespace tally::record
