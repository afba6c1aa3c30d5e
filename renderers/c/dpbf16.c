// AVX-512's dot product of pairs of bfloat16.
static void tile_release(void) {}
#ifdef __AVX512BF16__
static int tile_configure(void) { return 1; }

static inline void tile_multiply_bfloat16(
    const unsigned short* a, const unsigned* b, float* sums, long a_pitch, long b_pitch, long pitch, long k, int adds) {
  for (int top = 0; top < 32; top += 8) {
    tile_floats totals[8][2] = {{{0}}};
    for (long pair = 0; pair < k / 2; pair++) {
      const tile_words left = *(const tile_words*)&b[pair * 16], right = *(const tile_words*)&b[b_pitch + pair * 16];
      #pragma GCC unroll 8
      for (int row = 0; row < 8; row++) {
        unsigned word;
        __builtin_memcpy(&word, &a[(top + row) * a_pitch + pair * 2], sizeof word);
        const tile_words from_a = (tile_words){0} + word;
        tile_floats first = totals[row][0], second = totals[row][1];
        __asm__("vdpbf16ps %2, %1, %0" : "+v"(first) : "v"(from_a), "v"(left));
        __asm__("vdpbf16ps %2, %1, %0" : "+v"(second) : "v"(from_a), "v"(right));
        totals[row][0] = first, totals[row][1] = second;
      }
    }
    #pragma GCC unroll 16
    for (int each = 0; each < 16; each++) {
      tile_floats* to = (tile_floats*)&sums[(top + each / 2) * pitch + each % 2 * 16];
      if (adds) totals[each / 2][each % 2] += *to;
      *to = totals[each / 2][each % 2];
    }
  }
}
#else
static int tile_configure(void) { return 0; }
#define tile_multiply_bfloat16 tile_multiply_bfloat16_in_simd
#endif
