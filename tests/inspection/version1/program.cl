#pragma OPENCL FP_CONTRACT OFF
static inline long wrapping_add_i64(long a, long b) { return as_long(as_ulong(a) + as_ulong(b)); }

// materialise_map: materialise      make.py:5
// 256 threads a block, 4 lanes
// here 1 block: n = 40
__attribute__((reqd_work_group_size(256, 1, 1)))
__kernel void materialise_map(__global const float* restrict x, __global float* restrict out, int n) {
  const int block = get_group_id(0), thread = get_local_id(0);
  float x_loaded[4];
  const int i = block * 1024 + thread * 4;
  if (i < n) {
    if (i + 4 <= n) {
      vstore4(vload4(0, &x[i]), 0, x_loaded);
    } else {
      #pragma unroll
      for (int lane = 0; lane < 4; lane++) {
        if (i + lane < n) x_loaded[lane] = x[i + lane];
      }
    }
    float out_ready[4];
    #pragma unroll
    for (int lane = 0; lane < 4; lane++) {
      if (i + lane < n) out_ready[lane] = x_loaded[lane];
    }
    if (i + 4 <= n) {
      vstore4(vload4(0, out_ready), 0, &out[i]);
    } else {
      #pragma unroll
      for (int lane = 0; lane < 4; lane++) {
        if (i + lane < n) out[i + lane] = out_ready[lane];
      }
    }
  }
}

// materialise_map_2: materialise      make.py:5
// 256 threads a block, 4 lanes
// here 1 block: n = 40
__attribute__((reqd_work_group_size(256, 1, 1)))
__kernel void materialise_map_2(__global const float* restrict x, __global float* restrict out, int n) {
  const int block = get_group_id(0), thread = get_local_id(0);
  float x_loaded[4];
  const int i = block * 1024 + thread * 4;
  if (i < n) {
    if (i + 4 <= n) {
      vstore4(vload4(0, &x[i]), 0, x_loaded);
    } else {
      #pragma unroll
      for (int lane = 0; lane < 4; lane++) {
        if (i + lane < n) x_loaded[lane] = x[i + lane];
      }
    }
    float out_ready[4];
    #pragma unroll
    for (int lane = 0; lane < 4; lane++) {
      if (i + lane < n) out_ready[lane] = x_loaded[lane];
    }
    if (i + 4 <= n) {
      vstore4(vload4(0, out_ready), 0, &out[i]);
    } else {
      #pragma unroll
      for (int lane = 0; lane < 4; lane++) {
        if (i + lane < n) out[i + lane] = out_ready[lane];
      }
    }
  }
}

// multiply_add_cast_map: multiply, add x 2, cast, add      make.py:5
// 256 threads a block, 4 lanes
// here 1 block: n = 40
__attribute__((reqd_work_group_size(256, 1, 1)))
__kernel void multiply_add_cast_map(
    __global const float* restrict x0, __global const float* restrict x1, __global float* restrict out,
    long scalar0, long scalar1, int n) {
  const int block = get_group_id(0), thread = get_local_id(0);
  float x0_loaded[4];
  float x1_loaded[4];
  const int i = block * 1024 + thread * 4;
  if (i < n) {
    if (i + 4 <= n) {
      vstore4(vload4(0, &x0[i]), 0, x0_loaded);
    } else {
      #pragma unroll
      for (int lane = 0; lane < 4; lane++) {
        if (i + lane < n) x0_loaded[lane] = x0[i + lane];
      }
    }
    if (i + 4 <= n) {
      vstore4(vload4(0, &x1[i]), 0, x1_loaded);
    } else {
      #pragma unroll
      for (int lane = 0; lane < 4; lane++) {
        if (i + lane < n) x1_loaded[lane] = x1[i + lane];
      }
    }
    float out_ready[4];
    #pragma unroll
    for (int lane = 0; lane < 4; lane++) {
      if (i + lane < n) {
        out_ready[lane] = x0_loaded[lane] * 0.5f + x1_loaded[lane] + (float)wrapping_add_i64(scalar0, scalar1);
      }
    }
    if (i + 4 <= n) {
      vstore4(vload4(0, out_ready), 0, &out[i]);
    } else {
      #pragma unroll
      for (int lane = 0; lane < 4; lane++) {
        if (i + lane < n) out[i + lane] = out_ready[lane];
      }
    }
  }
}
