// The three steps of a resize, with AVX2. See observe_rows.h.
#pragma once
#include <immintrin.h>

struct RowSteps : PlainRowSteps {
  explicit RowSteps(const Game& game) : PlainRowSteps(game) {
    for (u32 channel = 0; channel < 3; channel++) {
      for (u32 i = 0; i < 128; i++) even_shades[channel][i] = game.palette[channel][2 * i];
    }
    // Four outputs have their sources within 16 bytes, so each half of a vector picks them with one shuffle.
    for (u32 x = 0; x < PADDED; x++) {
      for (u32 tap = 0; tap < 3; tap++) picks[tap][x] = 0x80808000 | ((first[x] - first[x & ~3u] + tap) & 15);
    }
  }

#if defined(__AVX512VBMI__)
  INLINE void pool(const View& view, u32 y, u32 channel, PooledRow& row) const {
    const auto quarter = [&](u32 i) { return _mm512_loadu_si512(view.game.palette[channel] + 64 * i); };
    const auto look_up = [&](__m512i values) {
      return _mm512_mask_blend_epi8(_mm512_movepi8_mask(values),
                                    _mm512_permutex2var_epi8(quarter(0), values, quarter(1)),
                                    _mm512_permutex2var_epi8(quarter(2), values, quarter(3)));
    };
    UNROLL
    for (u32 x = 0; x < WIDTH; x += 64) {
      const u64 inside = x + 64 <= WIDTH ? ~0ull : ~0u;
      const auto pixels = [&](const u8* screen) {
        return look_up(_mm512_maskz_loadu_epi8(inside, screen + y * WIDTH + x));
      };
      _mm512_store_si512(row.at + x, _mm512_max_epu8(pixels(view.last), pixels(view.partner)));
    }
  }
#else
  INLINE void pool(const View& view, u32 y, u32 channel, PooledRow& row) const {
    const u8 *last = view.last + y * WIDTH, *partner = view.partner + y * WIDTH;
    __m256i* out = reinterpret_cast<__m256i*>(row.at);
    __m256i all_bits = _mm256_setzero_si256();
    UNROLL
    for (u32 i = 0; i < WORDS; i++) {
      const __m256i a = load(last + 32 * i), b = load(partner + 32 * i), differences = a ^ b;
      all_bits |= a | b;
      out[i] = shades_of_even(a, channel);
      if (!_mm256_testz_si256(differences, differences)) out[i] = _mm256_max_epu8(out[i], shades_of_even(b, channel));
    }
    out[WORDS] = _mm256_setzero_si256();
    // Only a dimmed frame, or one that has lost its colour, has odd values.
    if (UNLIKELY(!_mm256_testz_si256(all_bits, _mm256_set1_epi8(1)))) PlainRowSteps::pool(view, y, channel, row);
  }
#endif

  INLINE void across(const PooledRow& row, float* out) const {
    _Pragma("GCC unroll 11")
    for (u32 x = 0; x < PADDED; x += 8) {
      const auto sixteen = [&](u32 output) { return reinterpret_cast<const __m128i*>(row.at + first[output]); };
      const __m256i source = _mm256_loadu2_m128i(sixteen(x + 4), sixteen(x));
      const auto term = [&](u32 tap) {
        return _mm256_load_ps(weight[tap] + x) * _mm256_cvtepi32_ps(_mm256_shuffle_epi8(source, load(picks[tap] + x)));
      };
      _mm256_store_ps(out + x, term(0) + term(1) + term(2));
    }
  }

  // `out` has room for 96 bytes.
  template <u32 TAPS> static INLINE void down(const float* const (&rows)[4], const float* weights, u8* out) {
    const auto eight = [&](u32 x) {
      __m256 sum = _mm256_set1_ps(weights[0]) * _mm256_load_ps(rows[0] + x);
      UNROLL
      for (u32 i = 1; i < TAPS; i++) sum += _mm256_set1_ps(weights[i]) * _mm256_load_ps(rows[i] + x);
      return _mm256_cvtps_epi32(sum);
    };
    UNROLL
    for (u32 x = 0; x < PADDED; x += 32) {
      const __m256i last = x + 24 < PADDED ? eight(x + 24) : _mm256_setzero_si256();
      const __m256i bytes =
          _mm256_packus_epi16(_mm256_packus_epi32(eight(x), eight(x + 8)), _mm256_packus_epi32(eight(x + 16), last));
      const __m256i in_order = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + x), in_order);
    }
  }

 private:
  alignas(32) u8 even_shades[3][128];
  alignas(32) u32 picks[3][PADDED];

  static INLINE __m256i load(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }

  // Bits 1 to 4 of a value choose within each sixteen shades, and bits 5 to 7 among the sixteens.
  INLINE __m256i shades_of_even(__m256i values, u32 channel) const {
    const __m256i within = _mm256_srli_epi16(values, 1) & _mm256_set1_epi8(15);
    const __m256i bit_5 = _mm256_slli_epi16(values, 2), bit_6 = _mm256_slli_epi16(values, 1);
    const auto of_16 = [&](u32 i) {
      const __m128i shades = _mm_load_si128(reinterpret_cast<const __m128i*>(even_shades[channel]) + i);
      return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(shades), within);
    };
    const auto of_32 = [&](u32 i) { return _mm256_blendv_epi8(of_16(i), of_16(i + 1), bit_5); };
    const auto of_64 = [&](u32 i) { return _mm256_blendv_epi8(of_32(i), of_32(i + 2), bit_6); };
    return _mm256_blendv_epi8(of_64(0), of_64(4), values);
  }
};
