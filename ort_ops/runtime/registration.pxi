# Describes each schema to ORT, and makes a kernel for each node.

cdef enum:
    REQUIRED, OPTIONAL, VARIADIC

cdef enum:
    DEFAULT_MEMORY = 0
    HOST_MEMORY = -2

cdef struct Formal:
    int onnx_type, characteristic, memory

cdef struct Op:
    CustomOp table  # First, so that ORT's pointer to it is a pointer to the whole.
    string name
    bint on_gpu
    vector[Formal] inputs, outputs
    PyObject* schema

# ORT keeps pointers to domains and ops for as long as any session or options object lives, and
# never says when that ends. So each is made once and kept.
cdef dict domains = {}
cdef dict planner_indices = {}


cdef const char* op_name(CustomOp* op) noexcept nogil:
    return (<Op*>op).name.c_str()

cdef const char* op_provider(CustomOp* op) noexcept nogil:
    if (<Op*>op).on_gpu:
        return "CUDAExecutionProvider"
    return "CPUExecutionProvider"

cdef size_t input_count(CustomOp* op) noexcept nogil:
    return (<Op*>op).inputs.size()

cdef size_t output_count(CustomOp* op) noexcept nogil:
    return (<Op*>op).outputs.size()

cdef int input_type(CustomOp* op, size_t index) noexcept nogil:
    return (<Op*>op).inputs[index].onnx_type

cdef int output_type(CustomOp* op, size_t index) noexcept nogil:
    return (<Op*>op).outputs[index].onnx_type

cdef int input_characteristic(CustomOp* op, size_t index) noexcept nogil:
    return (<Op*>op).inputs[index].characteristic

cdef int output_characteristic(CustomOp* op, size_t index) noexcept nogil:
    return (<Op*>op).outputs[index].characteristic

cdef int input_memory(CustomOp* op, size_t index) noexcept nogil:
    return (<Op*>op).inputs[index].memory

cdef int at_least_one(CustomOp* op) noexcept nogil:
    return 1

cdef int of_any_types(CustomOp* op) noexcept nogil:
    return 0

cdef void destroy_kernel(void* handle) noexcept nogil:
    cdef Kernel* kernel = <Kernel*>handle
    del kernel


cdef enum Text:
    NODE_NAME, INPUT_NAME, ATTRIBUTE_VALUE


cdef bytes read_text(Handle info, Text what, which=None):
    """`which` is an input's index or an attribute's name. The first call only gives the size."""
    cdef size_t size = 0
    cdef vector[char] text
    cdef char* into
    for _ in range(2):
        text.resize(size)
        into = text.data() if size else NULL
        if what == NODE_NAME:
            KernelInfo_GetNodeName(info, into, &size)
        elif what == INPUT_NAME:
            KernelInfo_GetInputName(info, which, into, &size)
        else:
            KernelInfoGetAttribute_string(info, which, into, &size)
    return text.data()[: size - 1]


cdef read_attribute(Handle info, bytes name):
    """The attribute's value, or None. ORT cannot name its type, so each is tried in turn."""
    cdef int64_t integer
    cdef float real
    cdef size_t size = 0
    cdef vector[int64_t] integers
    cdef vector[float] reals
    with suppress(RuntimeError):
        KernelInfoGetAttribute_int64(info, name, &integer)
        return integer
    with suppress(RuntimeError):
        KernelInfoGetAttribute_float(info, name, &real)
        return real
    with suppress(RuntimeError):
        return read_text(info, ATTRIBUTE_VALUE, name).decode()
    with suppress(RuntimeError):
        KernelInfoGetAttributeArray_int64(info, name, NULL, &size)
        integers.resize(size)
        KernelInfoGetAttributeArray_int64(info, name, integers.data(), &size)
        if size:
            return tuple(integers)
    with suppress(RuntimeError):
        KernelInfoGetAttributeArray_float(info, name, NULL, &size)
        reals.resize(size)
        KernelInfoGetAttributeArray_float(info, name, reals.data(), &size)
        return tuple(reals)
    return None


cdef int read_output_type(Handle info, size_t index) except -1:
    cdef Handle type_info, tensor_info = NULL
    cdef int onnx_type = 0
    KernelInfo_GetOutputTypeInfo(info, index, &type_info)
    CastTypeInfoToTensorInfo(type_info, &tensor_info)
    if tensor_info:
        GetTensorElementType(tensor_info, &onnx_type)
    ReleaseTypeInfo(type_info)
    return onnx_type


cdef check_input_memories(Op* op, Handle info, size_t inputs):
    """ORT gives a node one copy of each value, so one use would get the other memory's address."""
    cdef size_t index
    on_host, on_device = set(), set()
    for index in range(inputs):
        is_host = index < op.inputs.size() and op.inputs[index].memory == HOST_MEMORY
        (on_host if is_host else on_device).add(read_text(info, INPUT_NAME, index))
    if on_host & on_device:
        raise OrtOpsError("one value cannot be both a tensor on the GPU and a shape or axes")


cdef Kernel* make_kernel(Op* op, Handle info) except NULL:
    cdef size_t index, inputs, outputs
    schema = <object>op.schema
    KernelInfo_GetInputCount(info, &inputs)
    KernelInfo_GetOutputCount(info, &outputs)
    if op.on_gpu:
        check_input_memories(op, info, inputs)
    values = [(name, read_attribute(info, name.encode())) for name in schema.attributes]
    attributes = {name: value for name, value in values if value is not None}
    output_types = tuple([read_output_type(info, index) for index in range(outputs)])
    # By repr, since 1 == 1.0 and 0.0 == -0.0.
    identity = (schema, repr(attributes), output_types, inputs, op.on_gpu)
    if identity not in planner_indices:
        planner = schema.create(Node(attributes, output_types, inputs, op.on_gpu))
        planners.append(planner)
        planner_indices[identity] = len(planners) - 1
    cdef int64_t planner_index = planner_indices[identity]

    cdef Kernel* kernel = new Kernel()
    kernel.planner, kernel.on_gpu = planner_index, op.on_gpu
    kernel.input_count, kernel.output_count = inputs, outputs
    for index in range(op.inputs.size()):
        kernel.on_host.push_back(op.inputs[index].memory == HOST_MEMORY)
    kernel.on_host.resize(inputs)
    return kernel


cdef Status create_kernel(CustomOp* op, void* api, Handle info, void** kernel) noexcept with gil:
    try:
        name = read_text(info, NODE_NAME).decode(errors="replace")
        try:
            kernel[0] = make_kernel(<Op*>op, info)
        except Exception as error:
            # ORT names the node in errors from a run, but not in these.
            op_type = (<Op*>op).name.decode()
            raise OrtOpsError(f"{op_type} node {name!r}: {describe_error(error)}") from error
    except BaseException as error:
        return status_from(error)
    return NULL


cdef Formal to_formal(parameter) except *:
    return Formal(
        parameter.onnx_type,
        VARIADIC if parameter.variadic else OPTIONAL if parameter.optional else REQUIRED,
        HOST_MEMORY if parameter.on_host else DEFAULT_MEMORY,
    )


cdef Op* make_op(schema, bint on_gpu) except NULL:
    cdef vector[Op]* owner = new vector[Op](1)
    cdef Op* op = owner.data()
    Py_INCREF(schema)
    op.schema, op.on_gpu, op.name = <PyObject*>schema, on_gpu, schema.name.encode()
    for parameter in schema.inputs:
        op.inputs.push_back(to_formal(parameter))
    for parameter in schema.outputs:
        op.outputs.push_back(to_formal(parameter))
    op.table.version = CUSTOM_OP_VERSION
    op.table.GetName = op_name
    op.table.GetExecutionProviderType = op_provider
    op.table.GetInputType = input_type
    op.table.GetInputTypeCount = input_count
    op.table.GetOutputType = output_type
    op.table.GetOutputTypeCount = output_count
    op.table.GetInputCharacteristic = input_characteristic
    op.table.GetOutputCharacteristic = output_characteristic
    op.table.GetInputMemoryType = input_memory
    op.table.GetVariadicInputMinArity = at_least_one
    op.table.GetVariadicOutputMinArity = at_least_one
    op.table.GetVariadicInputHomogeneity = of_any_types
    op.table.GetVariadicOutputHomogeneity = of_any_types
    op.table.CreateKernelV2 = create_kernel
    op.table.KernelComputeV2 = compute
    op.table.KernelDestroy = destroy_kernel
    return op


cdef Handle get_domain(tuple schemas) except NULL:
    cdef Handle domain
    if schemas not in domains:
        CreateCustomOpDomain(schemas[0].domain.encode(), &domain)
        for schema in schemas:
            CustomOpDomain_Add(domain, make_op(schema, False))
            CustomOpDomain_Add(domain, make_op(schema, True))
        domains[schemas] = <size_t>domain
    return <Handle><size_t>domains[schemas]


cdef Status add_domains(Handle options) noexcept with gil:
    try:
        by_domain = {}
        for schema in (*SCHEMAS, *registered()):
            by_domain.setdefault(schema.domain, []).append(schema)
        for schemas in by_domain.values():
            AddCustomOpDomain(options, get_domain(tuple(schemas)))
    except BaseException as error:
        return status_from(error)
    return NULL


register_ops = add_domains
