// The CPU entry point. A thread takes an env through all phases of a launch, while its screens are still in cache.
#include <sys/mman.h>
#ifndef _OPENMP
#include <atomic>
#include <thread>
#include <vector>
#endif

#include "bus.h"
#include "observe_rows.h"
#include "play.h"
#include "start.h"

namespace {

void run_env(const Batch& batch, const RowSteps& steps, u32 env) {
  const u64 frame = batch.game->frame_size, size = frame * batch.game->frame_stack, offset = env * size;
  u8* stack = batch.stacks + offset;
  Console console;
  const auto processor = [&](Console& running, bool wanted) {
    if (!batch.program) interpret_frame(running, wanted);
    else if (wanted) batch.program(running, batch.profile_of(env));
  };

  if (batch.phases & PLAY) play(batch, env, console, processor, true);
  if (batch.phases & OBSERVE) {
    std::memmove(stack, stack + frame, size - frame);
    observe_rows(steps, View(batch, env, true), stack + size - frame);
    std::memcpy(batch.final_obs + offset, stack, size);
  }
  if (batch.phases & COPY_START) copy_start(batch, env, 0, 1);
  if (batch.phases & RUN_SCRIPT) run_script(batch, env, console, processor, true);
  if ((batch.phases & BEGIN) && batch.ended[env]) {
    begin_episode(batch, env);
    observe_rows(steps, View(batch, env, false), stack);
    for (u64 at = frame; at < size; at += frame) std::memcpy(stack + at, stack, frame);
  }
  if (batch.phases & (OBSERVE | BEGIN)) std::memcpy(batch.obs + offset, stack, size);
}

bool in_range(const Batch& batch, const i64* actions) {
  for (u32 env = 0; actions && env < batch.count; env++) {
    if (u64(actions[env]) >= batch.game->action_count) return false;
  }
  return true;
}

// A large batch's results are fresh memory on every step, and faulting it in page by page costs as much as a frame.
void prefer_huge_pages([[maybe_unused]] u8* results, [[maybe_unused]] u64 size) {
#ifdef MADV_HUGEPAGE
  constexpr u64 HUGE_PAGE = 2 << 20;
  const u64 before = -reinterpret_cast<u64>(results) % HUGE_PAGE;
  if (results && size >= 4 * HUGE_PAGE) madvise(results + before, size - before, MADV_HUGEPAGE);
#endif
}

void run_envs(const Batch& batch, const RowSteps& steps) {
#ifdef _OPENMP
  // These are the very threads that torch uses, so the two never compete for a core.
#pragma omp parallel for schedule(dynamic) num_threads(batch.width) if (batch.width > 1 && batch.count > 1)
  for (u32 env = 0; env < batch.count; env++) run_env(batch, steps, env);
#else
  std::atomic<u32> next{0};
  const auto work = [&] {
    for (u32 env = next++; env < batch.count; env = next++) run_env(batch, steps, env);
  };
  std::vector<std::thread> helpers;
  while (helpers.size() + 1 < lesser(batch.width, batch.count)) helpers.emplace_back(work);
  work();
  for (std::thread& helper : helpers) helper.join();
#endif
}

}  // namespace

// Returns 0, or 1 without doing anything if an action is out of range.
extern "C" __attribute__((visibility("default"))) int launch(const Batch* arguments) {
  const Batch& batch = *arguments;
  if (!in_range(batch, batch.actions) || !in_range(batch, batch.second_actions)) return 1;
  const u64 size = u64(batch.count) * batch.game->frame_stack * batch.game->frame_size;
  prefer_huge_pages(batch.obs, size), prefer_huge_pages(batch.final_obs, size);
  run_envs(batch, RowSteps(*batch.game));
  return 0;
}
