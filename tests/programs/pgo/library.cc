#include "shared.h"

extern "C" int ENTRY(int times) {
  int caught = 0;
  for (int i = 0; i < times; ++i) {
    try {
      shared_inline(i);
    } catch (int) {
      ++caught;  // caught
    }
  }
  return caught;
}
