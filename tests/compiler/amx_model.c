// A software model of the AMX instructions that tensorc uses, for a processor without them. Load it with LD_PRELOAD.
//
// It grants the permission that Linux refuses there, and carries out each instruction when it traps. So the code under
// test is what a processor with AMX would run, and on such a processor the model stays out of the way.
// With AMX_MODEL_REFUSES set it refuses the permission, on any processor.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <math.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>

_Atomic long amx_model_products;
int amx_model_is_active;

typedef union {
    float sums[16][16];
    uint16_t halves[16][32];
    uint32_t words[16][16];
    int8_t bytes[16][64];
} tile;

static _Thread_local tile tiles[8];
static _Thread_local int is_configured;

static void require(int holds, const char* rule) {
    if (holds) return;
    fprintf(stderr, "the AMX model needs %s\n", rule);
    abort();
}

static float flushed(float x) { return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x; }

static float widened(uint16_t bits) { return flushed((union { uint32_t bits; float x; }){(uint32_t)bits << 16}.x); }

// Even and odd k have sums of their own, which are joined at the end.
static void multiply(tile* c, const tile* a, const tile* b) {
    require(c != a && c != b && a != b, "three different tiles");
    for (int m = 0; m < 16; m++) {
        for (int n = 0; n < 16; n++) {
            float sums[2] = {0};
            for (int k = 0; k < 32; k++) {
                const float from_a = widened(a->halves[m][k]), from_b = widened(b->halves[k / 2][2 * n + k % 2]);
                sums[k % 2] = flushed(fmaf(from_a, from_b, sums[k % 2]));
            }
            c->sums[m][n] = flushed(flushed(c->sums[m][n]) + flushed(sums[0] + sums[1]));
        }
    }
    amx_model_products++;
}

static void multiply_int8(tile* c, const tile* a, const tile* b) {
    require(c != a && c != b && a != b, "three different tiles");
    for (int m = 0; m < 16; m++) {
        for (int n = 0; n < 16; n++) {
            for (int k = 0; k < 64; k++) c->words[m][n] += a->bytes[m][k] * b->bytes[k / 4][4 * n + k % 4];
        }
    }
    amx_model_products++;
}

static void configure(const uint8_t* given) {
    uint8_t whole_tiles[64] = {1};
    for (int n = 0; n < 8; n++) whole_tiles[16 + 2 * n] = 64, whole_tiles[48 + n] = 16;
    require(memcmp(given, whole_tiles, 64) == 0, "palette 1, with eight whole tiles");
    memset(tiles, 0, sizeof tiles);
    is_configured = 1;
}

typedef struct {
    uint8_t* base;
    long pitch;
    const uint8_t* next_instruction;
} operand;

// The memory operand of an instruction with a three-byte VEX prefix.
static operand decode(const uint8_t* code, const greg_t* registers) {
    static const int places[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                 REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    const int mode = code[4] >> 6, has_index = (code[4] & 7) == 4, base = code[4 + has_index] & 7;
    const int index = has_index ? (code[5] >> 3 & 7) + 8 * !(code[1] & 0x40) : 4;
    const int has_base = mode != 0 || base != 5;
    const uint8_t* next = code + 5 + has_index;
    int32_t offset = 0;
    if (mode == 1) offset = (int8_t)*next++;
    if (mode == 2 || !has_base) memcpy(&offset, next, 4), next += 4;
    const long start = has_base ? registers[places[base + 8 * !(code[1] & 0x20)]] : has_index ? 0 : (long)next;
    return (operand){(uint8_t*)(start + offset), index == 4 ? 0 : registers[places[index]] << (code[5] >> 6), next};
}

static void carry_out(int number, siginfo_t* information, void* context) {
    enum { NO_PREFIX, PREFIX_66, PREFIX_F3, PREFIX_F2 };
    greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
    const uint8_t* code = (const uint8_t*)registers[REG_RIP];
    require(code[0] == 0xc4 && (code[1] & 31) == 2, "a tile instruction");
    const int prefix = code[2] & 3, opcode = code[3], has_memory = code[4] < 0xc0;
    const operand memory = has_memory ? decode(code, registers) : (operand){.next_instruction = code + 5};
    tile* first = &tiles[code[4] >> 3 & 7];
    if (opcode == 0x49 && prefix == NO_PREFIX) {
        has_memory ? configure(memory.base) : (void)(is_configured = 0);
    } else {
        require(is_configured, "this thread's tiles to be configured");
        if (opcode == 0x49 && prefix == PREFIX_F2) {
            memset(first, 0, sizeof *first);
        } else if (opcode == 0x5c && prefix == PREFIX_F3) {
            multiply(first, &tiles[code[4] & 7], &tiles[~code[2] >> 3 & 7]);
        } else if (opcode == 0x5e && prefix == PREFIX_F2) {
            multiply_int8(first, &tiles[code[4] & 7], &tiles[~code[2] >> 3 & 7]);
        } else {
            require(opcode == 0x4b && prefix != NO_PREFIX, "an instruction that it knows");
            require(((long)memory.base | memory.pitch) % 64 == 0, "rows that are whole cache lines, for speed");
            for (int row = 0; row < 16; row++) {
                void *line = memory.base + row * memory.pitch, *own = first->sums[row];
                prefix == PREFIX_F3 ? memcpy(line, own, 64) : memcpy(own, line, 64);
            }
        }
    }
    registers[REG_RIP] = (greg_t)memory.next_instruction;
}

long syscall(long number, ...) {
    long given[6];
    va_list list;
    va_start(list, number);
    for (int n = 0; n < 6; n++) given[n] = va_arg(list, long);
    va_end(list);
    const int asks_for_tiles = number == SYS_arch_prctl && given[0] == 0x1023 && given[1] == 18;
    if (asks_for_tiles && getenv("AMX_MODEL_REFUSES")) return -1;
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    const long result = real(number, given[0], given[1], given[2], given[3], given[4], given[5]);
    if (!asks_for_tiles || result == 0) return result;
    amx_model_is_active = 1;
    return sigaction(SIGILL, &(struct sigaction){.sa_sigaction = carry_out, .sa_flags = SA_SIGINFO}, NULL);
}
