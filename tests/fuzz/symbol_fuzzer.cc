#include "names/names.h"
#include "support/bytes.h"

using namespace tally;

extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {
  const std::string symbol(to_text({data, size}));
  function_name({.symbol = symbol});
  function_matches("no such name", symbol, 0);
  return 0;
}
