// Products of packed operands. One adds to 32 x 32 sums, from 32 rows of a and two panels of b. Its k is 64 bytes of a at a time.
typedef unsigned short tile_halves __attribute__((vector_size(64), may_alias));
typedef unsigned tile_words __attribute__((vector_size(64), may_alias));
typedef int tile_integers __attribute__((vector_size(64), may_alias));
typedef float tile_floats __attribute__((vector_size(64), may_alias));

// The instructions flush subnormals to zero. If no operand is between 0 and 2^-56, no sum is one.
static inline int tile_has_tiny(const void* packed, long lines, long pitch_bytes, long line_bytes) {
  tile_halves found = {0};
  for (long line = 0; line < lines; line++) {
    const tile_halves* x = (const tile_halves*)((const char*)packed + line * pitch_bytes);
    // Taking 2^-56 away borrows from the sign of whatever is less, and taking one bit away only from that of zero.
    for (long n = 0; n < line_bytes / 64; n++) found |= (x[n] - 0x2380) ^ (x[n] - 1);
  }
  unsigned short any = 0;
  for (int lane = 0; lane < 32; lane++) any |= found[lane];
  return any >> 15;
}

// For such operands, and wherever the instructions cannot run.
static inline void tile_multiply_bfloat16_in_simd(
    const unsigned short* a, const unsigned* b, float* sums, long a_pitch, long b_pitch, long pitch, long k, int adds) {
  for (int panel = 0; panel < 2; panel++) {
    for (int top = 0; top < 32; top += 8) {
      tile_floats totals[8] = {{0}};
      for (long pair = 0; pair < k / 2; pair++) {
        const tile_words from_b = *(const tile_words*)&b[panel * b_pitch + pair * 16];
        #pragma GCC unroll 8
        for (int row = 0; row < 8; row++) {
          unsigned word;
          __builtin_memcpy(&word, &a[(top + row) * a_pitch + pair * 2], sizeof word);
          const tile_words from_a = (tile_words){0} + word;
          totals[row] += (tile_floats)(from_a << 16) * (tile_floats)(from_b << 16);
          totals[row] += (tile_floats)(from_a & 0xffff0000) * (tile_floats)(from_b & 0xffff0000);
        }
      }
      #pragma GCC unroll 8
      for (int row = 0; row < 8; row++) {
        tile_floats* to = (tile_floats*)&sums[(top + row) * pitch + panel * 16];
        if (adds) totals[row] += *to;
        *to = totals[row];
      }
    }
  }
}
