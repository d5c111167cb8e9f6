// The job that regroups frames: in every row, it concatenates two byte ranges into a third.
#pragma once

#include "core/stages/stage.hpp"

namespace sono {

// `count` items starting at column `first` in each row of `pitch` items. The range wraps at the end of a row.
template <class Item>
struct RingSpan {
  Item* rows = nullptr;
  int64_t pitch = 0, first = 0, count = 0;

  SONO_HD int64_t get_column(int64_t index) const {
    return first + index - (first + index < pitch ? 0 : pitch);
  }
  SONO_HD Item* at(int64_t row, int64_t index) const { return rows + row * pitch + get_column(index); }
};

struct SpliceJob {
  struct Args {
    RingSpan<const char> head, tail;  // either may be empty
    RingSpan<char> destination;       // its `count` is head.count + tail.count
  };

  int64_t row_count = 1;
};

}  // namespace sono
