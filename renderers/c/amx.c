// Intel AMX.
static inline __attribute__((unused)) void tile_multiply_int8_in_simd(
    const signed char* a, const unsigned* b, int* sums, long a_pitch, long b_pitch, long pitch, long k, int adds) {
  for (int panel = 0; panel < 2; panel++) {
    for (int row = 0; row < 32; row++) {
      tile_words* to = (tile_words*)&sums[row * pitch + panel * 16];
      tile_words total = adds ? *to : (tile_words){0};
      for (long term = 0; term < k; term++) {
        const tile_words from_b = *(const tile_words*)&b[panel * b_pitch + term / 4 * 16] << (int)(24 - term % 4 * 8);
        total += (tile_words)(((tile_integers)from_b >> 24) * (int)a[row * a_pitch + term]);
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
static int tile_configure(void) {
  static const _Alignas(64) struct { unsigned char palette[16]; unsigned short bytes[16]; unsigned char rows[16]; }
      shapes = {{1}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  if (!amx_is_allowed()) return 0;
  __asm__ volatile("ldtilecfg %0" :: "m"(shapes));
  return 1;
}

static void tile_release(void) {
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

static inline __attribute__((unused)) void tile_multiply_bfloat16(
    const unsigned short* a, const unsigned* b, float* sums, long a_pitch, long b_pitch, long pitch, long k, int adds) {
  amx_multiply(0, (const char*)a, b, (unsigned*)sums, 2 * a_pitch, b_pitch, pitch, 2 * k, adds);
}

static inline __attribute__((unused)) void tile_multiply_int8(
    const signed char* a, const unsigned* b, int* sums, long a_pitch, long b_pitch, long pitch, long k, int adds) {
  amx_multiply(1, (const char*)a, b, (unsigned*)sums, a_pitch, b_pitch, pitch, k, adds);
}
#else
static int tile_configure(void) { return 0; }
static void tile_release(void) {}
#define tile_multiply_bfloat16 tile_multiply_bfloat16_in_simd
#define tile_multiply_int8 tile_multiply_int8_in_simd
#endif
