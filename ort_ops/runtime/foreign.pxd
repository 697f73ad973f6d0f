# Cython's view of foreign.h.

from libc.stdint cimport int64_t, uint32_t

ctypedef void (*Task)(void*, size_t) noexcept nogil

cdef extern from "foreign.h" namespace "ort" nogil:
    ctypedef struct OpaqueStatus
    ctypedef OpaqueStatus* Status
    ctypedef void* Handle
    const uint32_t CUSTOM_OP_VERSION
    const int FAIL

    Status CreateStatus(int code, const char* message)
    void ReleaseTypeInfo(Handle)
    void ReleaseTensorTypeAndShapeInfo(Handle)

    # While a session is created: failures become Python exceptions.
    void CreateCustomOpDomain(const char*, Handle*) except +
    void CustomOpDomain_Add(Handle, const void*) except +
    void AddCustomOpDomain(Handle, Handle) except +
    void CastTypeInfoToTensorInfo(Handle, Handle*) except +
    void KernelInfoGetAttribute_float(Handle, const char*, float*) except +
    void KernelInfoGetAttribute_int64(Handle, const char*, int64_t*) except +
    void KernelInfoGetAttribute_string(Handle, const char*, char*, size_t*) except +
    void KernelInfoGetAttributeArray_float(Handle, const char*, float*, size_t*) except +
    void KernelInfoGetAttributeArray_int64(Handle, const char*, int64_t*, size_t*) except +
    void KernelInfo_GetInputCount(Handle, size_t*) except +
    void KernelInfo_GetOutputCount(Handle, size_t*) except +
    void KernelInfo_GetInputName(Handle, size_t, char*, size_t*) except +
    void KernelInfo_GetOutputTypeInfo(Handle, size_t, Handle*) except +
    void KernelInfo_GetNodeName(Handle, char*, size_t*) except +

    # While it runs: failures unwind to the nearest `status_of`, without the GIL.
    void GetTensorMutableData(Handle, void**)
    void GetTensorElementType(Handle, int*)
    void GetDimensionsCount(Handle, size_t*)
    void GetDimensions(Handle, int64_t*, size_t)
    void GetTensorTypeAndShape(Handle, Handle*)
    void KernelContext_GetInput(Handle, size_t, Handle*)
    void KernelContext_GetOutput(Handle, size_t, const int64_t*, size_t, Handle*)
    void KernelContext_GetGPUComputeStream(Handle, void**)
    void KernelContext_ParallelFor(Handle, Task, size_t, size_t, void*)

    cppclass Scratch:
        void* allocate(Handle context, Handle like, size_t bytes)

    ctypedef struct CustomOp:
        uint32_t version
        const char* (*GetName)(CustomOp*) noexcept nogil
        const char* (*GetExecutionProviderType)(CustomOp*) noexcept nogil
        int (*GetInputType)(CustomOp*, size_t) noexcept nogil
        size_t (*GetInputTypeCount)(CustomOp*) noexcept nogil
        int (*GetOutputType)(CustomOp*, size_t) noexcept nogil
        size_t (*GetOutputTypeCount)(CustomOp*) noexcept nogil
        void (*KernelDestroy)(void*) noexcept nogil
        int (*GetInputCharacteristic)(CustomOp*, size_t) noexcept nogil
        int (*GetOutputCharacteristic)(CustomOp*, size_t) noexcept nogil
        int (*GetInputMemoryType)(CustomOp*, size_t) noexcept nogil
        int (*GetVariadicInputMinArity)(CustomOp*) noexcept nogil
        int (*GetVariadicInputHomogeneity)(CustomOp*) noexcept nogil
        int (*GetVariadicOutputMinArity)(CustomOp*) noexcept nogil
        int (*GetVariadicOutputHomogeneity)(CustomOp*) noexcept nogil
        Status (*CreateKernelV2)(CustomOp*, void*, Handle, void**) noexcept nogil
        Status (*KernelComputeV2)(void*, Handle) noexcept nogil

cdef extern from "foreign.h" namespace "driver" nogil:
    const int CLUSTER_DIMENSION, PROGRAMMATIC_STREAM_SERIALIZATION

    ctypedef struct LaunchAttribute:
        int id
        unsigned value[16]

    ctypedef struct LaunchConfig:
        unsigned grid[3]
        unsigned block[3]
        unsigned shared_bytes
        void* stream
        LaunchAttribute* attributes
        unsigned attribute_count

    void cuStreamGetCtx(void*, void**)
    void cuCtxGetCurrent(void**)
    void cuCtxSetCurrent(void*)
    void cuLaunchKernelEx(const LaunchConfig*, void*, void**, void**)

cdef extern from "foreign.h" nogil:
    cppclass HostScratch:
        void* allocate(size_t bytes)

    Status status_of(...)
    Status (*register_ops)(Handle) noexcept nogil
