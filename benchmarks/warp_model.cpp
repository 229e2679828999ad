// How many instructions a warp issues to run its lanes' recorded paths: lanes that take the same branch issue
// together, and lanes that part run one group after the other and meet at the branch's immediate post-dominator.
#include <cstdint>

namespace {

constexpr int EXIT = 0xFFFF;

struct Block {
  int32_t size, meets_at, calls;
};

struct Warp {
  const Block* blocks;
  const uint16_t* next[32];
  uint64_t issued = 0;

  void advance(uint32_t lanes) {
    for (; lanes; lanes &= lanes - 1) next[__builtin_ctz(lanes)]++;
  }

  uint32_t those_at(uint32_t lanes, int block) const {
    uint32_t found = 0;
    for (; lanes; lanes &= lanes - 1) found |= uint32_t(*next[__builtin_ctz(lanes)] == block) << __builtin_ctz(lanes);
    return found;
  }

  // The lanes are all at one block. Run them until they reach `until`.
  void run(uint32_t lanes, int until) {
    for (int at; (at = *next[__builtin_ctz(lanes)]) != until;) {
      const Block& block = blocks[at];
      issued += block.size, advance(lanes);
      if (block.calls) run(lanes, EXIT), advance(lanes);
      const uint32_t one_way = those_at(lanes, *next[__builtin_ctz(lanes)]);
      if (one_way != lanes) run(one_way, block.meets_at), run(lanes & ~one_way, block.meets_at);
    }
  }
};

}  // namespace

extern "C" uint64_t issued(const Block* blocks, const uint16_t* trace, const int64_t* starts, int lanes) {
  Warp warp{blocks, {}};
  for (int lane = 0; lane < lanes; lane++) warp.next[lane] = trace + starts[lane];
  warp.run(~0u >> (32 - lanes), EXIT);
  return warp.issued;
}
