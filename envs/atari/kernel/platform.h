// What differs between NVRTC and a host compiler. NVRTC has no standard headers, so the kernel uses none.
//
// HAS_PROGRAM is defined in a build around a translated ROM or the profiler. On a GPU it gives each console a warp.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i32 = int;
using i64 = long long;

#ifdef __CUDACC_RTC__
#define INLINE __forceinline__
#define OUTLINE __noinline__
#define UNROLL _Pragma("unroll")
#define UNROLL_4 _Pragma("unroll 4")
#define RARE __noinline__
#define TABLE __device__ constexpr
using Word = u32;  // What the processor counts and indexes with.
#else
#ifdef __NO_INLINE__  // With everything inlined, a build for the sanitizers takes minutes.
#define INLINE inline
#else
#define INLINE inline __attribute__((always_inline))
#endif
#define OUTLINE __attribute__((noinline))
#define UNROLL _Pragma("GCC unroll 8")
#define UNROLL_4
#define RARE __attribute__((noinline, cold))
#define TABLE constexpr
using Word = u64;
#endif

#if defined(__CUDACC_RTC__) && !defined(HAS_PROGRAM)
// Whether any console in the warp says yes. Lanes that have diverged meet again here, so all 32 must call it.
INLINE bool warp_any(bool yes) { return __any_sync(0xFFFFFFFFu, yes); }
#else
INLINE bool warp_any(bool yes) { return yes; }
#endif

// How a function that is not inlined is given a console, or a part of one.
#if defined(__CUDACC_RTC__) && defined(HAS_PROGRAM)
template <class T> struct Handle {
  u64 address;  // In shared memory, of which the hardware keeps only the low half. A pointer would make loads slower.
  INLINE Handle(T& object) : address(__cvta_generic_to_shared(&object)) {}
  INLINE T& operator*() const { return *static_cast<T*>(__cvta_shared_to_generic(address)); }
};
#else
template <class T> struct Handle {
  T* address;
  INLINE Handle(T& object) : address(&object) {}
  INLINE T& operator*() const { return *address; }
};
#endif

// Sixteen bytes that move as one.
struct alignas(16) Chunk {
  u32 word[4];
};

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

template <class T> INLINE constexpr T lesser(T a, T b) { return b < a ? b : a; }
template <class T> INLINE constexpr T greater(T a, T b) { return a < b ? b : a; }

// Both ends are aligned to 4. Unrolled in full, this would take a GPU register for every word.
INLINE void copy_words(void* to, const void* from, u32 bytes) {
  UNROLL_4
  for (u32 i = 0; i < bytes / 4; i++) static_cast<u32*>(to)[i] = static_cast<const u32*>(from)[i];
}

// A packed decimal byte's value. As in ALE, a digit above 9 counts at face value.
INLINE u32 decimal_worth(u32 byte) { return 10 * (byte >> 4) + (byte & 15); }

// A table that the compiler fills by calling `entry` on each index.
template <class T, u32 SIZE> struct Table {
  T at[SIZE];
  template <class Entry> constexpr Table(Entry entry) : at() {
    for (u32 i = 0; i < SIZE; i++) at[i] = T(entry(i));
  }
};

#ifdef __CUDACC_RTC__
INLINE u32 high_product(u32 a, u32 b) { return __umulhi(a, b); }
INLINE u32 reverse_byte(u32 byte) { return __brev(byte) >> 24; }
#else
INLINE u32 high_product(u32 a, u32 b) { return u32(u64(a) * b >> 32); }
constexpr Table<u8, 256> REVERSED([](u32 byte) {
  u32 reversed = 0;
  for (u32 i = 0; i < 8; i++) reversed |= ((byte >> i) & 1) << (7 - i);
  return reversed;
});
INLINE u32 reverse_byte(u32 byte) { return REVERSED.at[byte]; }
#endif
