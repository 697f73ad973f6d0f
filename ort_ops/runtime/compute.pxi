# One run of one node: read its inputs, find or ask for a plan, and replay it.

cdef cppclass Kernel:
    int64_t planner  # An index into `planners`.
    bint on_gpu
    size_t input_count, output_count
    vector[bint] on_host

# A plan's key is a list of words: these, then for each input that is present its type, its rank,
# its dimensions, the number of its values that were read (-1 for none) and those values.
cdef enum:
    KEY_PLANNER, KEY_CONTEXT, KEY_ALIGNED, KEY_INPUTS

cdef enum:
    INT64 = 7
    VECTOR_BYTES = 16

cdef list planners = []

cdef extern from "Python.h":
    int Py_AddPendingCall(int (*)(void*) except -1, void*)


cdef int raise_pending(void* reference) except -1:
    error = <object>reference
    Py_XDECREF(<PyObject*>reference)
    raise error


cdef Status status_from(BaseException error) noexcept:
    cdef Status status
    cdef bint on_main_thread = True
    try:
        on_main_thread = get_ident() == main_thread().ident
        status = CreateStatus(FAIL, describe_error(error).encode(errors="replace"))
    except BaseException:  # Returning no status would read as success.
        status = CreateStatus(FAIL, "an error that could not be described")
    # Raised again once ORT returns, or a caller who catches ORT's errors would swallow Ctrl-C and
    # a signal handler's exit. Both handlers and pending calls run only on the main thread.
    if on_main_thread and isinstance(error, (KeyboardInterrupt, SystemExit)):
        if Py_AddPendingCall(raise_pending, <void*>error) == 0:
            Py_INCREF(error)
    return status


cdef void* read_input(Handle value, bint on_host, vector[int64_t]& key) noexcept nogil:
    """Appends the input to the key, and returns its data."""
    cdef Handle info
    cdef int onnx_type
    cdef size_t rank, start = key.size() + 2
    cdef int64_t index, count = -1
    cdef void* data
    GetTensorTypeAndShape(value, &info)
    GetTensorElementType(info, &onnx_type)
    GetDimensionsCount(info, &rank)
    key.push_back(onnx_type)
    key.push_back(rank)
    key.resize(start + rank)
    GetDimensions(info, key.data() + start, rank)
    ReleaseTensorTypeAndShapeInfo(info)
    GetTensorMutableData(value, &data)
    if on_host and onnx_type == INT64 and rank == 1:
        count = key[start]
    key.push_back(count)
    for index in range(count):
        key.push_back((<int64_t*>data)[index])
    return data


cdef tuple inputs_from(vector[int64_t]& key):
    cdef list words = key, inputs = []
    cdef Py_ssize_t at = KEY_INPUTS, end, count
    while at < len(words):
        end = at + 2 + key[at + 1]
        count = key[end]
        contents = tuple(words[end + 1 : end + 1 + count]) if count >= 0 else None
        inputs.append((words[at], tuple(words[at + 2 : end]), contents))
        at = end + 1 + max(count, 0)
    return tuple(inputs)


cdef Status make_plan(Kernel* kernel, vector[int64_t]& key, PlanRef* plan) noexcept with gil:
    try:
        inputs = inputs_from(key)
        planned = planners[kernel.planner](inputs, key[KEY_ALIGNED] != 0)
        plan[0] = to_native(planned, len(inputs) + kernel.output_count + 1)
        if plan.get().output_shapes.size() != kernel.output_count:
            raise ValueError(f"the plan does not have the node's {kernel.output_count} outputs")
    except BaseException as error:
        return status_from(error)
    plans_made.fetch_add(1)
    return NULL


cdef Status get_plan(Kernel* kernel, vector[int64_t]& key, PlanRef* plan) noexcept nogil:
    cdef string name = string(<const char*>key.data(), key.size() * sizeof(int64_t))
    cdef Status status = NULL
    plan[0] = find_plan(name)
    if not plan.get():
        status = make_plan(kernel, key, plan)
        if not status:
            remember_plan(name, plan[0])
    return status


cdef Status call_back(NativePlan* plan, vector[void*]& buffers, void* stream) noexcept with gil:
    try:
        (<object>plan.callback)([<size_t>buffer for buffer in buffers], <size_t>stream)
    except BaseException as error:
        return status_from(error)
    return NULL


cdef Status run_node(
    Kernel* kernel, Handle context, void* stream, void* gpu_context
) noexcept nogil:
    cdef vector[int64_t] key
    cdef vector[void*] buffers
    cdef vector[int64_t]* shape
    cdef PlanRef plan
    cdef Scratch gpu_scratch
    cdef HostScratch host_scratch
    cdef Handle value = NULL
    cdef void* data
    cdef size_t index, address_bits = 0
    key.reserve(64)
    buffers.reserve(kernel.input_count + kernel.output_count + 1)
    key.resize(KEY_INPUTS)
    key[KEY_PLANNER], key[KEY_CONTEXT], key[KEY_ALIGNED] = kernel.planner, <int64_t>gpu_context, 1
    for index in range(kernel.input_count):
        KernelContext_GetInput(context, index, &value)
        if value:
            buffers.push_back(read_input(value, kernel.on_host[index], key))
            if not kernel.on_host[index]:
                address_bits |= <size_t>buffers.back()
    cdef Status status = get_plan(kernel, key, &plan)
    if status:
        return status
    for index in range(kernel.output_count):
        shape = &plan.get().output_shapes[index]
        KernelContext_GetOutput(context, index, shape.data(), shape.size(), &value)
        if not value:
            throw_error("an output of the node has no name")
        GetTensorMutableData(value, &data)
        buffers.push_back(data)
        address_bits |= <size_t>data

    runs.fetch_add(1)
    if plan.get().callback:
        return call_back(plan.get(), buffers, stream)
    if address_bits % VECTOR_BYTES:
        # Only now are the outputs' addresses known; users may bind buffers at any element.
        key[KEY_ALIGNED] = 0
        status = get_plan(kernel, key, &plan)
        if status:
            return status
    cdef size_t scratch_bytes = plan.get().scratch_bytes
    data = NULL
    if scratch_bytes and kernel.on_gpu:
        data = gpu_scratch.allocate(context, value, scratch_bytes)
    elif scratch_bytes:
        data = host_scratch.allocate(scratch_bytes)
    if scratch_bytes and not data:
        throw_error("out of memory for the node's scratch")
    buffers.push_back(data)
    return run_launches(plan.get(), buffers.data(), kernel.on_gpu, stream, context)


cdef Status run_on_gpu(Kernel* kernel, Handle context) noexcept nogil:
    cdef void* stream
    cdef void* wanted
    cdef void* current
    KernelContext_GetGPUComputeStream(context, &stream)
    cuStreamGetCtx(stream, &wanted)
    cuCtxGetCurrent(&current)
    if current == wanted:
        return run_node(kernel, context, stream, wanted)
    # ORT's worker threads need not have the session's device current.
    cuCtxSetCurrent(wanted)
    cdef Status status = status_of(run_node, kernel, context, stream, wanted)
    cuCtxSetCurrent(current)
    return status


cdef Status compute(void* kernel, Handle context) noexcept nogil:
    if (<Kernel*>kernel).on_gpu:
        return status_of(run_on_gpu, <Kernel*>kernel, context)
    return status_of(run_node, <Kernel*>kernel, context, <void*>NULL, <void*>NULL)
