// Which chip answers at an address. The 6507 has 13 address lines, and each chip looks at only a few of them.
#pragma once
#include "platform.h"

enum AddressLine : u32 { A7 = 0x80, A9 = 0x200, A12 = 0x1000 };

INLINE constexpr bool is_cartridge(u32 address) { return address & A12; }
INLINE constexpr bool is_tia(u32 address) { return !(address & (A12 | A7)); }
INLINE constexpr bool is_ram(u32 address) { return (address & (A12 | A9 | A7)) == A7; }
INLINE constexpr bool is_riot(u32 address) { return (address & (A12 | A9 | A7)) == (A9 | A7); }
INLINE constexpr bool is_timer(u32 address) { return is_riot(address) && (address & 4); }
