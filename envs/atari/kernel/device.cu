// The CUDA entry points, one for each phase. No two threads exchange data.
#include "observe.h"
#include "play.h"
#include "start.h"

// Emulation: a block is one warp, whose first `batch.width` lanes each run a console in shared memory.
// A slot is an odd number of 8-byte words, which spreads the lanes over the memory's banks.
struct alignas(8) Slot {
  u8 bytes[CONSOLE_SLOT_BYTES];
};
static_assert(sizeof(Console) <= sizeof(Slot) && sizeof(Slot) % 16 == 8);

extern __shared__ Slot slots[];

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
  play(batch, lane.env, lane.console, lane.wanted);
}

extern "C" __global__ void __launch_bounds__(32, 12) run_script_kernel(const Batch batch) {
  const Lane lane(batch);
  run_script(batch, lane.env, lane.console, lane.wanted);
}

// Pictures: a block is one env, and its threads take turns over the bytes.
extern "C" __global__ void observe_kernel(const Batch batch) {
  const u32 env = blockIdx.x, frame = batch.game->frame_size, depth = batch.game->frame_stack;
  const View view(batch, env, true);
  for (u32 i = threadIdx.x; i < frame; i += blockDim.x) {
    const u8 newest = view.byte(i);
    u64 at = u64(env) * depth * frame + i;
    for (u32 k = 1; k <= depth; k++, at += frame) {
      batch.obs[at] = batch.final_obs[at] = batch.stacks[at] = k < depth ? batch.stacks[at + frame] : newest;
    }
  }
}

extern "C" __global__ void copy_start_kernel(const Batch batch) {
  copy_start(batch, blockIdx.x, threadIdx.x, blockDim.x);
}

extern "C" __global__ void begin_kernel(const Batch batch) {
  const u32 env = blockIdx.x, frame = batch.game->frame_size, depth = batch.game->frame_stack;
  if (!batch.ended[env]) return;
  if (threadIdx.x == 0) begin_episode(batch, env);
  const View view(batch, env, false);
  for (u32 i = threadIdx.x; i < frame; i += blockDim.x) {
    const u8 first = view.byte(i);
    u64 at = u64(env) * depth * frame + i;
    for (u32 k = 0; k < depth; k++, at += frame) batch.obs[at] = batch.stacks[at] = first;
  }
}
