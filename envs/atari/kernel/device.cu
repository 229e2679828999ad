// The CUDA entry points, one for each phase. `warp.cu` can take the place of the first two.
#include "bus.h"
#include "observe_block.h"
#include "play.h"
#include "start.h"

// The interpreter: a block is one warp, whose first `batch.width` lanes each run a console in shared memory.
// A slot is an odd number of 8-byte words, which spreads the lanes over the memory's banks.
struct alignas(8) Slot {
  u8 bytes[CONSOLE_SLOT_BYTES];
};
static_assert(sizeof(Console) <= sizeof(Slot) && sizeof(Slot) % 16 == 8);

extern __shared__ Slot slots[];

struct Interpreter {
  INLINE void operator()(Console& console, bool wanted) const { interpret_frame(console, wanted); }
};

struct Lane {
  u32 env;
  bool wanted;
  Console& console;

  INLINE Lane(const Batch& batch)
      : env(blockIdx.x * batch.width + threadIdx.x),
        wanted(threadIdx.x < batch.width && env < batch.count),
        console(reinterpret_cast<Console&>(slots[wanted ? threadIdx.x : 0])) {}
};

extern "C" __global__ void __launch_bounds__(32, 12) play_kernel(const Batch batch) {
  const Lane lane(batch);
  play(batch, lane.env, lane.console, Interpreter(), lane.wanted);
}

extern "C" __global__ void __launch_bounds__(32, 12) run_script_kernel(const Batch batch) {
  const Lane lane(batch);
  run_script(batch, lane.env, lane.console, Interpreter(), lane.wanted);
}

// Images: a block is one env, and its threads take turns over the frame.
// Calls `use(piece, at, frame)` for each piece of the frame: a Chunk or a byte. `at` is its index in the env's first
// frame and `frame` is a frame's length, both in such pieces.
template <class Use> INLINE void each_piece(const Batch& batch, const View& view, Use use) {
  const u64 frames_before = u64(blockIdx.x) * batch.game->frame_stack;
  if (is_small_and_gray(*batch.game)) {
    const Chunk* chunks = observe_block(view);
    for (u32 i = threadIdx.x; i < SMALL_CHUNKS; i += BLOCK_THREADS) {
      use(chunks[i], frames_before * SMALL_CHUNKS + i, SMALL_CHUNKS);
    }
  } else {
    const u32 size = batch.game->frame_size;
    for (u32 i = threadIdx.x; i < size; i += BLOCK_THREADS) use(view.byte(i), frames_before * size + i, size);
  }
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 2) observe_kernel(const Batch batch) {
  const u32 depth = batch.game->frame_stack;
  each_piece(batch, View(batch, blockIdx.x, true), [&](auto newest, u64 at, u32 frame) {
    using Piece = decltype(newest);
    Piece* stacks = reinterpret_cast<Piece*>(batch.stacks);
    for (u32 k = 1; k <= depth; k++, at += frame) {
      const Piece piece = k < depth ? stacks[at + frame] : newest;
      stacks[at] = piece;
      reinterpret_cast<Piece*>(batch.obs)[at] = piece;
      reinterpret_cast<Piece*>(batch.final_obs)[at] = piece;
    }
  });
}

extern "C" __global__ void copy_start_kernel(const Batch batch) {
  copy_start(batch, blockIdx.x, threadIdx.x, blockDim.x);
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 2) begin_kernel(const Batch batch) {
  const u32 env = blockIdx.x, depth = batch.game->frame_stack;
  if (!batch.ended[env]) return;
  if (threadIdx.x == 0) begin_episode(batch, env);
  each_piece(batch, View(batch, env, false), [&](auto first, u64 at, u32 frame) {
    using Piece = decltype(first);
    for (u32 k = 0; k < depth; k++, at += frame) {
      reinterpret_cast<Piece*>(batch.stacks)[at] = first;
      reinterpret_cast<Piece*>(batch.obs)[at] = first;
    }
  });
}
