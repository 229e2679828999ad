// How many instructions a warp issues to run its lanes' recorded paths: lanes that take the same branch issue
// together, and lanes that part run one group after the other and meet at the branch's immediate post-dominator.
#include <cstdint>

namespace {

constexpr int32_t EXIT = -1;

struct Block {
  int32_t size, meets_at, calls;
};

struct Warp {
  const Block* blocks;
  const int32_t** next;
  uint64_t* issued;

  void advance(uint32_t lanes) {
    for (; lanes; lanes &= lanes - 1) next[__builtin_ctz(lanes)]++;
  }

  // Those of the lanes that go where the first does.
  uint32_t first_group(uint32_t lanes) const {
    const int32_t block = *next[__builtin_ctz(lanes)];
    uint32_t found = 0;
    for (; lanes; lanes &= lanes - 1) found |= uint32_t(*next[__builtin_ctz(lanes)] == block) << __builtin_ctz(lanes);
    return found;
  }

  // The lanes are all at one block. Run them until they reach `until`.
  void run(uint32_t lanes, int32_t until) {
    for (int32_t at; (at = *next[__builtin_ctz(lanes)]) != until;) {
      const Block& block = blocks[at];
      issued[at] += block.size;
      advance(lanes);
      if (block.calls) run(lanes, EXIT), advance(lanes);
      if (first_group(lanes) == lanes) continue;
      for (uint32_t left = lanes, group; left; left &= ~group) run(group = first_group(left), block.meets_at);
    }
  }
};

}  // namespace

// Adds to `issued`, which has a count for each block.
extern "C" void count(const Block* blocks, const int32_t** traces, uint64_t* issued) {
  Warp{blocks, traces, issued}.run(~0u, EXIT);
}
