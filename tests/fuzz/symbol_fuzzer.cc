#include "base/support/bytes.h"
#include "profile/names/abridge.h"
#include "profile/names/function_filter.h"
#include "profile/names/names.h"

using namespace tally;

extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {
  const std::string symbol(to_text({data, size}));
  function_name({.symbol = symbol});
  FunctionFilter({}, {"no such name"}).matches(symbol, 0);
  comparable_name(symbol);
  abridge(symbol_name(symbol, 0), 1);
  return 0;
}
