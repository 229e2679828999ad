// A program for a GPU. A block is one warp and one console: one lane plays, and the others paint.
#define HAS_PROGRAM
#define PROGRAM static OUTLINE
#include "chosen_program.h"
#include "play.h"
#include "start.h"

// Returns whether this lane is the one that plays, and sets `player` to that lane's number.
INLINE bool elect(u32& player) {
#if __CUDA_ARCH__ >= 900
  // Only this instruction tells the compiler that the lane is alone. Otherwise it puts a barrier around every branch,
  // at which lanes that parted there would meet again.
  u32 is_elected;
  asm volatile("{ .reg .pred %%elected; elect.sync %0|%%elected, 0xFFFFFFFF; selp.u32 %1, 1, 0, %%elected; }"
               : "=r"(player), "=r"(is_elected));
  return is_elected;
#else
  return threadIdx.x == (player = 0);
#endif
}

// It runs PLAY or RUN_SCRIPT. As two kernels, the program would be compiled twice.
extern "C" __global__ void __launch_bounds__(32, 16) program_kernel(const Batch batch) {
  __shared__ Console storage;
  // From sm_90 on, a shared variable's address comes from a slow special register. The compiler would read that anew
  // at hundreds of places, unless it is kept from knowing where the address came from.
  Handle<Console> handle(storage);
  asm volatile("mov.u64 %0, %0;" : "+l"(handle.address));
  Console& console = *handle;
  if (u32 player; !elect(player)) return console.tia.serve(threadIdx.x - (threadIdx.x > player));
  const u32 env = blockIdx.x;
  Site* const profile = batch.profile_of(env);
  const auto processor = [=](Console& running, bool wanted) {
    if (wanted) run_program(running, profile);
  };
  if (batch.phases == PLAY) play(batch, env, console, processor, true);
  else run_script(batch, env, console, processor, true);
  console.tia.dismiss();
}
