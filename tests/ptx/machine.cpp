// Runs a launch of assembled PTX. Blocks run one after another, and so do a block's threads: each as far as its next
// barrier, vote or shuffle. Every other block takes its threads backwards, so a missing barrier changes a result.
#include "instructions.h"

namespace {

constexpr u8 POISON = 0xA5;  // In memory that nothing has written.
constexpr u32 EXIT = ~0u;    // In a trace: a function returns.
constexpr u32 MOST_SHARED = 48 * 1024;  // What a launch gets without opting in to more.
enum SpecialSlot { THREAD_INDEX = 2, BLOCK_THREADS, BLOCK_INDEX };

// `assemble.py` has its twin.
struct Launch {
  const Op* ops;
  const u64* slots;
  const u8* argument;
  const Region* globals;
  u32 slot_count, argument_bytes, global_count;
  u32 param_bytes, local_bytes, shared_bytes;
  u32 blocks, threads, first_goes_backwards, traced;
};

std::vector<u32> trace;
std::vector<u64> trace_starts;

template <bool TRACED> void run_until_it_waits(Thread& thread) {
  const Handler ret = HANDLERS["ret"];
  const u64* slots = thread.slots.data();
  for (const Op* op = thread.next; op;) {
    const bool skipped = (slots[op->guard] & 1) == op->skipped_if;
    if (TRACED && op->block >= 0) thread.trace.push_back(u32(op->block));
    if (TRACED && op->run == ret && !skipped) thread.trace.push_back(EXIT);
    op = skipped ? op + 1 : op->run(thread, op);
  }
}

// Let the lanes that `first` waits for continue, if all are there. They need not wait at the same instruction.
void release_lanes(const Thread& first, Thread* warp, u32 lanes) {
  const u32 members = first.members;
  const auto each_member = [&](auto act) {
    for (u32 left = members; left; left &= left - 1) act(u32(__builtin_ctz(left)));
  };
  bool complete = true;
  each_member([&](u32 lane) {
    complete = complete && lane < lanes && warp[lane].waits_at;
    complete = complete && warp[lane].members == members && warp[lane].exchange == first.exchange;
  });
  if (!complete) return;
  u64 results[32];
  each_member([&](u32 lane) { results[lane] = warp[lane].exchange(warp[lane], warp); });
  each_member([&](u32 lane) {
    warp[lane].at(warp[lane].waits_at, 0) = results[lane];
    warp[lane].waits_at = nullptr;
  });
}

void release(std::vector<Thread>& threads) {
  const auto at_first_ones_barrier = [&](const Thread& t) { return t.waits_at == threads[0].waits_at && !t.members; };
  if (threads[0].waits_at && std::all_of(threads.begin(), threads.end(), at_first_ones_barrier)) {
    for (Thread& thread : threads) thread.waits_at = nullptr;
  }
  for (const Thread& thread : threads) {
    const u32 first = thread.index - thread.lane();
    if (thread.waits_at && thread.members) release_lanes(thread, &threads[first], u32(threads.size()) - first);
  }
}

void run_block(std::vector<Thread>& threads, bool backwards, bool traced) {
  for (bool moved = true; moved; release(threads)) {
    moved = false;
    for (size_t i = 0; i < threads.size(); i++) {
      Thread& thread = threads[backwards ? threads.size() - 1 - i : i];
      if (!thread.next || thread.waits_at) continue;
      moved = true;
      (traced ? run_until_it_waits<true> : run_until_it_waits<false>)(thread);
    }
  }
  for (const Thread& thread : threads) {
    if (thread.next) thread.fail("deadlock: it waits for threads that never come");
  }
}

Region poisoned(std::vector<u8>& bytes, u32 size) {
  bytes.assign(size, POISON);
  return {reinterpret_cast<u64>(bytes.data()), size, true};
}

void run_grid(const Launch& launch) {
  if (launch.shared_bytes > MOST_SHARED) throw std::runtime_error("too much shared memory");
  const std::vector<Region> globals(launch.globals, launch.globals + launch.global_count);
  static std::vector<Thread> threads;
  std::vector<u8> shared_bytes;
  threads.resize(launch.threads);
  trace.clear(), trace_starts.clear();

  for (u32 block = 0; block < launch.blocks; block++) {
    const Region shared = poisoned(shared_bytes, launch.shared_bytes);
    for (u32 index = 0; index < launch.threads; index++) {
      Thread& t = threads[index];
      t.index = index, t.block = block;
      t.slots.assign(launch.slots, launch.slots + launch.slot_count);
      t.slots[THREAD_INDEX] = index, t.slots[BLOCK_THREADS] = launch.threads, t.slots[BLOCK_INDEX] = block;
      t.local = poisoned(t.local_bytes, launch.local_bytes), t.param = poisoned(t.param_bytes, launch.param_bytes);
      t.shared = shared, t.globals = &globals;
      memcpy(t.param_bytes.data(), launch.argument, launch.argument_bytes);
      t.returns = {nullptr}, t.next = launch.ops, t.waits_at = nullptr;
      t.trace.clear();
    }
    run_block(threads, (block + launch.first_goes_backwards) & 1, launch.traced);
    for (const Thread& thread : threads) {
      trace_starts.push_back(trace.size());
      trace.insert(trace.end(), thread.trace.begin(), thread.trace.end());
    }
  }
}

}  // namespace

// Returns null for an instruction that the machine does not know.
extern "C" Handler handler_of(const char* name) {
  if (HANDLERS.empty()) define_all();
  return HANDLERS.count(name) ? HANDLERS[name] : nullptr;
}

// Returns an error message, or null.
extern "C" const char* run(const Launch* launch) {
  static std::string error;
  try {
    run_grid(*launch);
  } catch (const std::runtime_error& caught) {
    return (error = caught.what()).c_str();
  }
  return nullptr;
}

// The basic blocks that a thread of the last traced launch entered. Threads are counted across blocks.
extern "C" const u32* trace_of(u64 thread) { return trace.data() + trace_starts.at(thread); }
