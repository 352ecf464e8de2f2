#include "common/runtime/clock.h"

#include <sys/random.h>

#include "common/runtime/result.h"

namespace weft {

uint64_t SystemClock::random() {
  uint64_t value = 0;
  while (::getrandom(&value, sizeof value, 0) != sizeof value) WEFT_ASSERT(errno == EINTR);
  return value;
}

}  // namespace weft
