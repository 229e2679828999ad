// A program for a GPU. A block is one warp and one console: lane 0 plays, and the others paint.
#define HAS_PROGRAM
#define PROGRAM static OUTLINE
#include "chosen_program.h"
#include "play.h"
#include "start.h"

// It runs PLAY or RUN_SCRIPT. As two kernels, the program would be compiled twice.
extern "C" __global__ void __launch_bounds__(32, 16) program_kernel(const Batch batch) {
  Console& console = block_console;
  if (threadIdx.x) return console.tia.serve(threadIdx.x - 1);
  const u32 env = blockIdx.x;
  Site* const profile = batch.profile_of(env);
  const auto processor = [=](Console& running, bool wanted) {
    if (wanted) run_program(running, profile);
  };
  if (batch.phases == PLAY) play(batch, env, console, processor, true);
  else run_script(batch, env, console, processor, true);
  console.tia.dismiss();
}
