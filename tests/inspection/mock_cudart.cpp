// Stands in for CUDA's runtime. Memory is the host's, and a launch is handed to a function of the test's.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>
#include <map>

typedef int Listener(const char* name, unsigned blocks, unsigned threads, size_t shared, void** arguments);
static Listener* listener;
static int allocations;

static std::map<const void*, const char*>& names() {
  static std::map<const void*, const char*> found;
  return found;
}
static std::map<const void*, size_t> shared_limits;

// It holds its arguments, as 16 words. The checks are those that the driver documents.
static CUresult encode(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                       const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                       const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                       CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  bool is_valid = (size_t)map % 64 == 0 && (size_t)address % 16 == 0 && rank <= 5 && !interleave && !fill;
  is_valid &= swizzle == CU_TENSOR_MAP_SWIZZLE_128B && promotion == CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  cuuint64_t words[16] = {(cuuint64_t)address, type};
  for (unsigned axis = 0; axis < rank && is_valid; axis++) {
    words[2 + axis] = extents[axis], words[7 + axis] = box[axis];
    if (axis) words[11 + axis] = strides[axis - 1];
    is_valid &= steps[axis] == 1 && box[axis] <= 256 && (!axis || strides[axis - 1] % 16 == 0);
  }
  memcpy(map, words, sizeof words);
  return is_valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

extern "C" {
void listen_with(Listener* function) { listener = function; }
int live_allocations() { return allocations; }

void __cudaRegisterFunction(void**, const char* function, char*, const char* name) { names()[function] = name; }
void* __cudaRegisterFatBinary() { return &allocations; }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterVar() {}
void __cudaInitModule() {}
void __cudaPopCallConfiguration() { abort(); }  // nvcc's own stubs name these, and nothing calls them
void __cudaGetKernel() { abort(); }
void __cudaLaunchKernel() { abort(); }

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  *memory = memset(aligned_alloc(256, bytes / 256 * 256 + 256), 0xAB, bytes), allocations++;
  return cudaSuccess;
}
cudaError_t cudaFree(void* memory) { return free(memory), allocations -= memory != nullptr, cudaSuccess; }
cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t) { return cudaMalloc(memory, bytes); }
cudaError_t cudaFreeAsync(void* memory, cudaStream_t) { return cudaFree(memory); }
cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t) {
  return memset(to, byte, bytes), cudaSuccess;
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  return memcpy(to, from, bytes), cudaSuccess;
}
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return *stream = nullptr, cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaGetSymbolAddress(void** address, const void* symbol) {
  static const char zeros[1 << 20] = {};  // what the symbol holds is in the device's code
  return *address = (void*)zeros, symbol ? cudaSuccess : cudaErrorInvalidSymbol;
}
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* found) {
  *function = strcmp(name, "cuTensorMapEncodeTiled") ? nullptr : (void*)encode;
  return *found = cudaDriverEntryPointSuccess, cudaSuccess;
}
cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) shared_limits[function] = value;
  return cudaSuccess;
}
cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments, size_t shared,
                             cudaStream_t) {
  if (!grid.x || (shared > 48 * 1024 && shared > shared_limits[function])) return cudaErrorInvalidValue;
  return (cudaError_t)listener(names().at(function), grid.x, block.x, shared, arguments);
}
}
