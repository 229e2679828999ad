// What differs between NVRTC and a host compiler. NVRTC has no standard headers, so the kernel uses none.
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
#define OUTLINE_ON_CPU INLINE
#define TABLE __device__ constexpr
constexpr bool ON_GPU = true;

// Whether any lane of the warp says yes. Lanes that have diverged meet again here, so all 32 must call it.
INLINE bool warp_any(bool yes) { return __any_sync(0xFFFFFFFFu, yes); }
INLINE u32 reverse_byte(u32 byte) { return __brev(byte) >> 24; }
#else
#define INLINE inline __attribute__((always_inline))
#define OUTLINE __attribute__((noinline))
#define OUTLINE_ON_CPU OUTLINE
#define TABLE constexpr
constexpr bool ON_GPU = false;

INLINE bool warp_any(bool yes) { return yes; }
INLINE u32 reverse_byte(u32 byte) { return u8((((byte * 0x80200802ull) & 0x0884422110ull) * 0x0101010101ull) >> 32); }
#endif

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

template <class T> INLINE constexpr T lesser(T a, T b) { return b < a ? b : a; }
template <class T> INLINE constexpr T greater(T a, T b) { return a < b ? b : a; }

// A packed decimal byte's value. As in ALE, a digit above 9 counts at face value.
INLINE u32 decimal_worth(u32 byte) { return 10 * (byte >> 4) + (byte & 15); }

// A table that the compiler fills by calling `entry` on each index.
template <class T, u32 SIZE> struct Table {
  T at[SIZE];
  template <class Entry> constexpr Table(Entry entry) : at() {
    for (u32 i = 0; i < SIZE; i++) at[i] = T(entry(i));
  }
};
