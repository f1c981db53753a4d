// Sums with fp8 on either side, for AVX2 and F16C. They give the same values as fp8_portable.h.
#pragma once
#include <immintrin.h>

#include "rows.h"

namespace ep_cpu::avx2 {

// Sums are kept in half of the registers.
constexpr uint32_t kGroupVectors = 8;

EP_DEVICE __m256i each32(uint32_t word) { return _mm256_set1_epi32(word); }
EP_DEVICE __m256i bits_of(__m256 values) { return _mm256_castps_si256(values); }
EP_DEVICE __m256i magnitudes(__m256 values) { return bits_of(values) & each32(0x7fffffff); }
EP_DEVICE __m128i load16(const char* from) { return _mm_loadu_si128(reinterpret_cast<const __m128i*>(from)); }
EP_DEVICE void store32(char* to, __m256i v) { _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), v); }

// Shifted into a half float, an fp8 code is its value over this, subnormals included.
constexpr float kHalfScale = 256;

EP_DEVICE __m256i fp8_as_halves(__m128i codes) {
  const __m256i top_of_exponent = _mm256_set1_epi16(0x4000);
  const __m256i halves =
      _mm256_andnot_si256(top_of_exponent, _mm256_slli_epi16(_mm256_cvtepi8_epi16(codes), 7));
  // Only a NaN's code carries into that bit, which makes it a half's NaN.
  return halves | (_mm256_add_epi16(halves, _mm256_set1_epi16(0x80)) & top_of_exponent);
}

template <int kFormat>
EP_DEVICE void add_group(__m256 (&sum)[kGroupVectors], const char* row, uint32_t columns, uint32_t first) {
  constexpr uint32_t kAhead = 1024;
  if constexpr (kFormat == EP_BF16) {
    const char* const values = row + 2 * first;
    __builtin_prefetch(values + kAhead), __builtin_prefetch(values + kAhead + 64);
    for (uint32_t i = 0; i < kGroupVectors; i++) {
      sum[i] += _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load16(values + 16 * i)), 16));
    }
  } else {
    float scale = kHalfScale;
    if (kFormat == EP_FP8_BLOCKS)
      scale *= reinterpret_cast<const float*>(row + columns)[first / EP_SCALE_BLOCK];
    __builtin_prefetch(row + first + kAhead);
    for (uint32_t i = 0; i < kGroupVectors; i += 2) {
      const __m256i halves = fp8_as_halves(load16(row + first + 8 * i));
      sum[i] += _mm256_cvtph_ps(_mm256_castsi256_si128(halves)) * scale;
      sum[i + 1] += _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1)) * scale;
    }
  }
}

EP_DEVICE __m256i bf16_codes(__m256 values) {
  const __m256i bits = bits_of(values), odd = _mm256_srli_epi32(bits, 16) & each32(1);
  const __m256i rounded =
      _mm256_srli_epi32(_mm256_add_epi32(_mm256_add_epi32(bits, each32(0x7fff)), odd), 16);
  return _mm256_blendv_epi8(rounded, each32(0x7fff), bits_of(_mm256_cmp_ps(values, values, _CMP_UNORD_Q)));
}

// The codes without their signs.
EP_DEVICE __m256i fp8_magnitudes(__m256 values) {
  const __m256i size = _mm256_min_epi32(magnitudes(values), each32(as_bits(kFp8Max)));
  const __m256i exponent = _mm256_max_epi32(size & each32(0x7f800000), each32(as_bits(0x1p-6f)));
  // A float 2^20 times as large steps as fp8 does here, so the sum does the rounding.
  const __m256i large = _mm256_add_epi32(exponent, each32(20 << 23));
  const __m256i steps =
      _mm256_sub_epi32(bits_of(_mm256_castsi256_ps(size) + _mm256_castsi256_ps(large)), large);
  const __m256i below = _mm256_sub_epi32(_mm256_srli_epi32(exponent, 20), each32(121 << 3));
  // A NaN's code is the one after the largest value's.
  return _mm256_sub_epi32(_mm256_add_epi32(below, steps),
                          _mm256_cmpgt_epi32(magnitudes(values), each32(0x7f800000)));
}

// Packing saturates, so it keeps both a small number and a float's sign.
EP_DEVICE __m256i packed(__m256i a, __m256i b, __m256i c, __m256i d) {
  return _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
}

EP_DEVICE void store_fp8(char* to, __m256 a, __m256 b, __m256 c, __m256 d) {
  const __m256i signs = packed(bits_of(a), bits_of(b), bits_of(c), bits_of(d)) & _mm256_set1_epi8(-128);
  const __m256i codes = packed(fp8_magnitudes(a), fp8_magnitudes(b), fp8_magnitudes(c), fp8_magnitudes(d));
  store32(to, _mm256_permutevar8x32_epi32(codes | signs, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

constexpr uint32_t kBlockVectors = EP_SCALE_BLOCK / 8;

EP_DEVICE float largest_magnitude(const __m256 (&sum)[kBlockVectors]) {
  __m256i largest = {};
  for (const __m256& values : sum) largest = _mm256_max_epi32(largest, magnitudes(values));
  __m128i half = _mm_max_epi32(_mm256_castsi256_si128(largest), _mm256_extracti128_si256(largest, 1));
  half = _mm_max_epi32(half, _mm_srli_si128(half, 8));
  return as_float(_mm_cvtsi128_si32(_mm_max_epi32(half, _mm_srli_si128(half, 4))));
}

template <int kFormat>
EP_DEVICE void store_block(const __m256 (&sum)[kBlockVectors], char* row, uint32_t columns, uint32_t first) {
  if constexpr (kFormat == EP_BF16) {
    for (uint32_t i = 0; i < kBlockVectors; i += 2) {
      const __m256i codes = _mm256_packus_epi32(bf16_codes(sum[i]), bf16_codes(sum[i + 1]));
      store32(row + 2 * first + 16 * i, _mm256_permute4x64_epi64(codes, 0xd8));
    }
  } else {
    float factor = 1;
    if (kFormat == EP_FP8_BLOCKS) {
      const float scale = block_scale(largest_magnitude(sum));
      reinterpret_cast<float*>(row + columns)[first / EP_SCALE_BLOCK] = scale;
      factor = 1.0f / scale;
    }
    for (uint32_t i = 0; i < kBlockVectors; i += 4) {
      store_fp8(row + first + 8 * i, sum[i] * factor, sum[i + 1] * factor, sum[i + 2] * factor,
                sum[i + 3] * factor);
    }
  }
}

template <int kFrom, int kTo>
void sum_blocks(char* to, char* const* from, uint32_t n, uint32_t columns) {
  for (uint32_t first = 0; first < columns; first += EP_SCALE_BLOCK) {
    __m256 block[kBlockVectors];
    for (uint32_t done = 0; done < kBlockVectors; done += kGroupVectors) {
      __m256 sum[kGroupVectors] = {};
      for (uint32_t r = 0; r < n; r++) add_group<kFrom>(sum, from[r], columns, first + 8 * done);
      for (uint32_t i = 0; i < kGroupVectors; i++) block[done + i] = sum[i];
    }
    store_block<kTo>(block, to, columns, first);
  }
}

}  // namespace ep_cpu::avx2
