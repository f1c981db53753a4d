// Number formats, in portable code without branches so that loops over them vectorise.
// A platform includes this after it has defined EP_DEVICE and EP_NAMESPACE.
#pragma once
#include <cstdint>
#include <cstring>

namespace EP_NAMESPACE {

constexpr float kFp8Max = 448.0f;

EP_DEVICE float as_float(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

EP_DEVICE uint32_t as_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

EP_DEVICE uint32_t choose(bool first, uint32_t a, uint32_t b) { return b ^ ((a ^ b) & (0u - first)); }

EP_DEVICE uint32_t magnitude_bits(float value) { return as_bits(value) & 0x7fffffffu; }

EP_DEVICE float from_bf16(uint32_t code) { return as_float(code << 16); }

// Rounds to nearest even.
EP_DEVICE uint32_t to_bf16(float value) {
  const uint32_t bits = as_bits(value);
  return choose(magnitude_bits(value) > 0x7f800000u, 0x7fffu, (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
}

// fp8 is E4M3: no infinities, and one NaN of each sign.
EP_DEVICE float from_fp8(uint32_t code) {
  const int32_t magnitude = code & 0x7fu;
  const uint32_t normal = (magnitude << 20) + (120u << 23), subnormal = as_bits(float(magnitude) * 0x1p-9f);
  const uint32_t bits = choose(magnitude == 0x7f, 0x7fc00000u, choose(magnitude < 8, subnormal, normal));
  return as_float(bits | (code & 0x80u) << 24);
}

// Rounds to nearest even, and saturates.
EP_DEVICE uint32_t to_fp8(float value) {
  const int32_t magnitude = magnitude_bits(value), limit = as_bits(kFp8Max);
  const uint32_t bits = magnitude < limit ? magnitude : limit;
  const uint32_t normal = ((bits + 0x7ffffu + (bits >> 20 & 1u)) >> 20) - (120u << 3);
  // A float near 2^14 steps by fp8's smallest subnormal, so the sum does the rounding.
  const uint32_t subnormal = as_bits(as_float(bits) + 0x1p14f) - as_bits(0x1p14f);
  const uint32_t code = choose(magnitude < int32_t(as_bits(0x1p-6f)), subnormal, normal);
  return choose(magnitude > 0x7f800000, 0x7fu, code) | (as_bits(value) >> 24 & 0x80u);
}

// fp4 is E2M1.
EP_DEVICE float from_fp4(uint32_t code) {
  const uint32_t magnitude = code & 7u;
  const uint32_t bits = choose(magnitude < 2, magnitude * as_bits(0.5f), (magnitude << 22) + (126u << 23));
  return as_float(bits | (code & 8u) << 28);
}

// The scale of a block whose largest magnitude is given. Its low bits are clear, so its product
// with an fp8 value is exact, and a sum is the same whether or not a compiler fuses the two.
EP_DEVICE float block_scale(float largest) {
  return largest > kFp8Max ? as_float(as_bits(largest * (1.0f / kFp8Max)) & ~0xffu) : 1.0f;
}

}  // namespace EP_NAMESPACE
