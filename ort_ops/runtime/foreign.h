// The few parts of ORT's and the CUDA driver's C interfaces that the bridge calls. Neither ships
// headers in its wheels, and both keep these layouts for good.
#pragma once

#include <Python.h>
#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <exception>
#include <memory>
#include <stdexcept>
#include <string>

namespace ort {

// The first version with KernelContext_GetSyncStream, and the one whose CustomOp is declared below.
constexpr uint32_t API_VERSION = 28, CUSTOM_OP_VERSION = 18;
constexpr int FAIL = 1;

using Status = struct OpaqueStatus*;
using Handle = void*;

struct ApiBase {
  void* const* (*GetApi)(uint32_t version);
  const char* (*GetVersionString)();
};

inline void* const* api;

// One entry of the OrtApi function table.
template <int Index, class Result, class... Arguments>
struct Slot {
  Result operator()(Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Arguments...)>(api[Index])(arguments...);
  }
};

constexpr Slot<0, Status, int, const char*> CreateStatus;
constexpr Slot<2, const char*, Status> GetErrorMessage;
constexpr Slot<93, void, Status> ReleaseStatus;
constexpr Slot<98, void, Handle> ReleaseTypeInfo;
constexpr Slot<99, void, Handle> ReleaseTensorTypeAndShapeInfo;
using ReleaseAllocator = Slot<132, void, Handle>;

// An entry whose failure becomes a C++ exception, as some of ORT's failures already are.
template <int Index, class... Arguments>
struct Checked {
  void operator()(Arguments... arguments) const {
    if (Status status = Slot<Index, Status, Arguments...>()(arguments...)) {
      std::runtime_error error(GetErrorMessage(status));
      ReleaseStatus(status);
      throw error;
    }
  }
};

constexpr Checked<26, const char*, Handle*> CreateCustomOpDomain;
constexpr Checked<27, Handle, const void*> CustomOpDomain_Add;
constexpr Checked<28, Handle, Handle> AddCustomOpDomain;
constexpr Checked<51, Handle, void**> GetTensorMutableData;
constexpr Checked<55, Handle, Handle*> CastTypeInfoToTensorInfo;
constexpr Checked<60, Handle, int*> GetTensorElementType;
constexpr Checked<61, Handle, size_t*> GetDimensionsCount;
constexpr Checked<62, Handle, int64_t*, size_t> GetDimensions;
constexpr Checked<65, Handle, Handle*> GetTensorTypeAndShape;
constexpr Checked<85, Handle, const char*, float*> KernelInfoGetAttribute_float;
constexpr Checked<86, Handle, const char*, int64_t*> KernelInfoGetAttribute_int64;
constexpr Checked<87, Handle, const char*, char*, size_t*> KernelInfoGetAttribute_string;
constexpr Checked<90, Handle, size_t, Handle*> KernelContext_GetInput;
constexpr Checked<91, Handle, size_t, const int64_t*, size_t, Handle*> KernelContext_GetOutput;
constexpr Checked<162, Handle, const char*, float*, size_t*> KernelInfoGetAttributeArray_float;
constexpr Checked<163, Handle, const char*, int64_t*, size_t*> KernelInfoGetAttributeArray_int64;
constexpr Checked<193, Handle, void**> KernelContext_GetGPUComputeStream;
constexpr Checked<194, Handle, Handle*> GetTensorMemoryInfo;
constexpr Checked<230, Handle, size_t*> KernelInfo_GetInputCount;
constexpr Checked<231, Handle, size_t*> KernelInfo_GetOutputCount;
constexpr Checked<232, Handle, size_t, char*, size_t*> KernelInfo_GetInputName;
constexpr Checked<235, Handle, size_t, Handle*> KernelInfo_GetOutputTypeInfo;
constexpr Checked<244, Handle, char*, size_t*> KernelInfo_GetNodeName;
constexpr Checked<253, Handle, Handle, Handle*> KernelContext_GetAllocator;
constexpr Checked<274, Handle, void (*)(void*, size_t), size_t, size_t, void*>
    KernelContext_ParallelFor;
constexpr Checked<423, Handle, Handle*> KernelContext_GetSyncStream;

// Called directly, its functions throw when memory runs out. KernelContext_GetScratchBuffer, which
// wraps them, is noexcept and so aborts the process.
struct Allocator {
  uint32_t version;
  void* Alloc;
  void (*Free)(Allocator*, void*);
  void *Info, *Reserve, *GetStats;
  void* (*AllocOnStream)(Allocator*, size_t, Handle stream);
};

// Device memory from the session's arena. It may be dropped before the kernels that use it have
// finished, since the arena reuses a block only in stream order.
class Scratch {
  std::unique_ptr<Allocator, ReleaseAllocator> allocator;
  void* memory = nullptr;

 public:
  // `like` is a tensor on the device where the memory belongs.
  void* allocate(Handle context, Handle like, size_t bytes) {
    Handle device, stream, made;
    GetTensorMemoryInfo(like, &device);
    KernelContext_GetSyncStream(context, &stream);
    KernelContext_GetAllocator(context, device, &made);
    allocator.reset(static_cast<Allocator*>(made));
    return memory = allocator->AllocOnStream(allocator.get(), bytes, stream);
  }

  ~Scratch() {
    if (memory) allocator->Free(allocator.get(), memory);
  }
};

struct CustomOp {
  uint32_t version;
  void* CreateKernel;
  const char* (*GetName)(CustomOp*);
  const char* (*GetExecutionProviderType)(CustomOp*);
  int (*GetInputType)(CustomOp*, size_t);
  size_t (*GetInputTypeCount)(CustomOp*);
  int (*GetOutputType)(CustomOp*, size_t);
  size_t (*GetOutputTypeCount)(CustomOp*);
  void* KernelCompute;
  void (*KernelDestroy)(void*);
  int (*GetInputCharacteristic)(CustomOp*, size_t);
  int (*GetOutputCharacteristic)(CustomOp*, size_t);
  int (*GetInputMemoryType)(CustomOp*, size_t);
  int (*GetVariadicInputMinArity)(CustomOp*);
  int (*GetVariadicInputHomogeneity)(CustomOp*);
  int (*GetVariadicOutputMinArity)(CustomOp*);
  int (*GetVariadicOutputHomogeneity)(CustomOp*);
  Status (*CreateKernelV2)(CustomOp*, void*, Handle, void**);
  Status (*KernelComputeV2)(void*, Handle);
  void* unused[7];  // Shape inference, version range, aliasing: all optional.
};

}  // namespace ort

namespace driver {

constexpr int CLUSTER_DIMENSION = 4, PROGRAMMATIC_STREAM_SERIALIZATION = 6;

struct alignas(8) LaunchAttribute {
  int id, padding;
  unsigned value[16];
};

struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
  void* stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

// Looked up on first use, so that the bridge loads on a machine with no driver.
template <class... Arguments>
auto find(const char* name) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = library ? dlsym(library, name) : nullptr;
  if (!function) throw std::runtime_error(std::string("the CUDA driver lacks ") + name);
  return reinterpret_cast<int (*)(Arguments...)>(function);
}

template <const char* Name, class... Arguments>
struct Checked {
  void operator()(Arguments... arguments) const {
    static const auto function = find<Arguments...>(Name);
    if (int result = function(arguments...)) {
      const char* cause = nullptr;
      find<int, const char**>("cuGetErrorString")(result, &cause);
      throw std::runtime_error(std::string(Name) + " failed: " + (cause ? cause : "unknown error"));
    }
  }
};

#define DRIVER_FUNCTION(name, ...)       \
  inline constexpr char name##_name[] = #name; \
  constexpr Checked<name##_name, __VA_ARGS__> name

DRIVER_FUNCTION(cuStreamGetCtx, void*, void**);
DRIVER_FUNCTION(cuCtxGetCurrent, void**);
DRIVER_FUNCTION(cuCtxSetCurrent, void*);
DRIVER_FUNCTION(cuLaunchKernelEx, const LaunchConfig*, void*, void**, void**);

}  // namespace driver

class HostScratch {
  void* memory = nullptr;

 public:
  void* allocate(size_t bytes) { return memory = std::aligned_alloc(256, bytes + (-bytes & 255)); }
  ~HostScratch() { std::free(memory); }
};

// Runs Cython code that calls the functions above, and gives ORT a status for what they throw.
template <class Body, class... Arguments>
ort::Status status_of(Body body, Arguments... arguments) {
  try {
    return body(arguments...);
  } catch (const std::exception& error) {
    return ort::CreateStatus(ort::FAIL, error.what());
  }
}

// Set when the module is imported. ORT may load this library by its path before that.
inline ort::Status (*register_ops)(ort::Handle options);

extern "C" __attribute__((visibility("default"))) ort::Status RegisterCustomOps(
    ort::Handle options, const ort::ApiBase* base) {
  void* const* table = base->GetApi(ort::API_VERSION);
  ort::api = table ? table : base->GetApi(1);
  if (!table) return ort::CreateStatus(ort::FAIL, "ort-ops needs ONNX Runtime 1.28 or later");
  if (!Py_IsInitialized()) return ort::CreateStatus(ort::FAIL, "ort-ops needs a running Python");
  PyGILState_STATE gil = PyGILState_Ensure();
  Py_XDECREF(PyImport_ImportModule("ort_ops.runtime.bridge"));
  PyErr_Clear();
  PyGILState_Release(gil);
  if (!register_ops) {
    return ort::CreateStatus(ort::FAIL, "this library is not the one that `import ort_ops` finds");
  }
  return register_ops(options);
}
