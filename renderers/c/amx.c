// Intel AMX. A product adds to 32 x 32 sums, from 32 rows of a and two panels of b. Its k is 64 bytes of a at a time.
typedef unsigned short amx_halves __attribute__((vector_size(64), may_alias));
typedef unsigned amx_words __attribute__((vector_size(64), may_alias));
typedef int amx_integers __attribute__((vector_size(64), may_alias));
typedef float amx_floats __attribute__((vector_size(64), may_alias));

// AMX flushes subnormals to zero. If no operand is between 0 and 2^-56, each sum is a multiple of 2^-126, and none is.
static inline int amx_has_tiny(const void* packed, long lines, long pitch_bytes, long line_bytes) {
  amx_halves found = {0};
  for (long line = 0; line < lines; line++) {
    const amx_halves* x = (const amx_halves*)((const char*)packed + line * pitch_bytes);
    // Taking 2^-56 away borrows from the sign of whatever is less, and taking one bit away only from that of zero.
    for (long n = 0; n < line_bytes / 64; n++) found |= (x[n] - 0x2380) ^ (x[n] - 1);
  }
  unsigned short any = 0;
  for (int lane = 0; lane < 32; lane++) any |= found[lane];
  return any >> 15;
}

// For such operands, and wherever AMX cannot run.
static inline void amx_multiply_bfloat16_in_simd(
    const unsigned short* a, const unsigned* b, float* sums, long a_pitch, long b_pitch, long pitch, long k, int adds) {
  for (int panel = 0; panel < 2; panel++) {
    for (int top = 0; top < 32; top += 8) {
      amx_floats totals[8] = {{0}};
      for (long pair = 0; pair < k / 2; pair++) {
        const amx_words from_b = *(const amx_words*)&b[panel * b_pitch + pair * 16];
        #pragma GCC unroll 8
        for (int row = 0; row < 8; row++) {
          unsigned word;
          __builtin_memcpy(&word, &a[(top + row) * a_pitch + pair * 2], sizeof word);
          const amx_words from_a = (amx_words){0} + word;
          totals[row] += (amx_floats)(from_a << 16) * (amx_floats)(from_b << 16);
          totals[row] += (amx_floats)(from_a & 0xffff0000) * (amx_floats)(from_b & 0xffff0000);
        }
      }
      #pragma GCC unroll 8
      for (int row = 0; row < 8; row++) {
        amx_floats* to = (amx_floats*)&sums[(top + row) * pitch + panel * 16];
        if (adds) totals[row] += *to;
        *to = totals[row];
      }
    }
  }
}

static inline void amx_multiply_int8_in_simd(
    const signed char* a, const unsigned* b, int* sums, long a_pitch, long b_pitch, long pitch, long k, int adds) {
  for (int panel = 0; panel < 2; panel++) {
    for (int row = 0; row < 32; row++) {
      amx_words* to = (amx_words*)&sums[row * pitch + panel * 16];
      amx_words total = adds ? *to : (amx_words){0};
      for (long term = 0; term < k; term++) {
        const amx_words from_b = *(const amx_words*)&b[panel * b_pitch + term / 4 * 16] << (int)(24 - term % 4 * 8);
        total += (amx_words)(((amx_integers)from_b >> 24) * (int)a[row * a_pitch + term]);
      }
      *to = total;
    }
  }
}

#if (defined(__AMX_BF16__) || defined(__AMXBF16__)) && defined(__linux__)  // older Clang has the second spelling
#define AMX(instruction) __asm__ volatile(instruction ::: "memory")
#define AMX_MOVE(instruction, at, pitch_bytes) __asm__ volatile(instruction :: "r"(at), "r"(pitch_bytes) : "memory")
#define AMX_DOT(tiles) if (is_int8) AMX("tdpbssd " tiles); else AMX("tdpbf16ps " tiles)
long syscall(long number, ...);

// Linux lets a process use the tile registers once it has asked: arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA).
static int amx_is_allowed(void) {
  static _Atomic int answer;
  if (!answer) answer = syscall(158, 0x1023L, 18L) == 0 ? 1 : -1;
  return answer > 0;
}

// Eight tiles, each of 16 rows of 64 bytes.
static int amx_configure(void) {
  static const _Alignas(64) struct { unsigned char palette[16]; unsigned short bytes[16]; unsigned char rows[16]; }
      shapes = {{1}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  if (!amx_is_allowed()) return 0;
  __asm__ volatile("ldtilecfg %0" :: "m"(shapes));
  return 1;
}

static void amx_release(void) {
  if (amx_is_allowed()) AMX("tilerelease");
}

// Tiles 0 to 3 hold the sums, 4 and 5 a, and 6 and 7 b, which streams past so that a stays in the first-level cache.
static inline __attribute__((always_inline)) void amx_multiply(int is_int8,
    const char* a, const unsigned* b, unsigned* sums, long a_pitch, long b_pitch, long pitch, long k_bytes, int adds) {
  unsigned* const lower = sums + 16 * pitch;
  if (adds) {
    AMX_MOVE("tileloaddt1 (%0,%1), %%tmm0", sums, 4 * pitch);
    AMX_MOVE("tileloaddt1 (%0,%1), %%tmm1", sums + 16, 4 * pitch);
    AMX_MOVE("tileloaddt1 (%0,%1), %%tmm2", lower, 4 * pitch);
    AMX_MOVE("tileloaddt1 (%0,%1), %%tmm3", lower + 16, 4 * pitch);
  } else {
    AMX("tilezero %%tmm0; tilezero %%tmm1; tilezero %%tmm2; tilezero %%tmm3");
  }
  for (const char* end = a + k_bytes; a < end; a += 64, b += 256) {
    AMX_MOVE("tileloaddt1 (%0,%1), %%tmm6", b, 64L);
    AMX_MOVE("tileloadd (%0,%1), %%tmm4", a, a_pitch);
    AMX_DOT("%%tmm6, %%tmm4, %%tmm0");
    AMX_MOVE("tileloadd (%0,%1), %%tmm5", a + 16 * a_pitch, a_pitch);
    AMX_DOT("%%tmm6, %%tmm5, %%tmm2");
    AMX_MOVE("tileloaddt1 (%0,%1), %%tmm7", b + b_pitch, 64L);
    AMX_DOT("%%tmm7, %%tmm4, %%tmm1");
    AMX_DOT("%%tmm7, %%tmm5, %%tmm3");
  }
  AMX_MOVE("tilestored %%tmm0, (%0,%1)", sums, 4 * pitch);
  AMX_MOVE("tilestored %%tmm2, (%0,%1)", lower, 4 * pitch);
  AMX_MOVE("tilestored %%tmm1, (%0,%1)", sums + 16, 4 * pitch);
  AMX_MOVE("tilestored %%tmm3, (%0,%1)", lower + 16, 4 * pitch);
}

static inline void amx_multiply_bfloat16(
    const unsigned short* a, const unsigned* b, float* sums, long a_pitch, long b_pitch, long pitch, long k, int adds) {
  amx_multiply(0, (const char*)a, b, (unsigned*)sums, 2 * a_pitch, b_pitch, pitch, 2 * k, adds);
}

static inline void amx_multiply_int8(
    const signed char* a, const unsigned* b, int* sums, long a_pitch, long b_pitch, long pitch, long k, int adds) {
  amx_multiply(1, (const char*)a, b, (unsigned*)sums, a_pitch, b_pitch, pitch, k, adds);
}
#else
static int amx_configure(void) { return 0; }
static void amx_release(void) {}
#define amx_multiply_bfloat16 amx_multiply_bfloat16_in_simd
#define amx_multiply_int8 amx_multiply_int8_in_simd
#endif
