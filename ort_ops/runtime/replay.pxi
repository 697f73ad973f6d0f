# Plans in native form: their cache, and their replay.

cdef struct NativeLaunch:
    void* function
    unsigned grid[2]
    unsigned block[2]
    unsigned shared_bytes, cluster
    bint overlaps
    vector[size_t] buffers  # The buffer whose address is added to each word after the fault flag.
    vector[int64_t] words

cdef cppclass NativePlan:
    vector[vector[int64_t]] output_shapes
    vector[NativeLaunch] launches
    size_t scratch_bytes
    PyObject* callback

ctypedef shared_ptr[NativePlan] PlanRef

cdef cppclass PlanCache:
    # Never held while waiting for the GIL, so the two cannot deadlock.
    mutex lock
    unordered_map[string, PlanRef] plans
    deque[string] arrivals

cdef extern from * nogil:
    """
    template <class T>
    std::shared_ptr<T> share(T* value, void (*deleter)(T*)) { return {value, deleter}; }
    """
    PlanRef share(NativePlan*, void (*)(NativePlan*) noexcept nogil)

cdef extern from "<stdexcept>" nogil:
    void throw_error "throw std::runtime_error"(const char*)

# About 10 MB of plans. An evicted plan that is still in use costs one more miss, so first in,
# first out is enough and a hit writes nothing.
cdef size_t cache_capacity = 16384
# Never freed: other threads may still be running while the process exits.
cdef PlanCache* cache = new PlanCache()
cdef atomic[size_t] runs, plans_made


cdef PlanRef find_plan(const string& key) noexcept nogil:
    cdef PlanRef plan
    cache.lock.lock()
    found = cache.plans.find(key)
    if found != cache.plans.end():
        plan = dereference(found).second
    cache.lock.unlock()
    return plan


cdef void remember_plan(const string& key, PlanRef plan) noexcept nogil:
    cdef PlanRef evicted  # Outlives the lock, since dropping a plan may need the GIL.
    cache.lock.lock()
    if cache.plans.insert(pair[string, PlanRef](key, plan)).second:
        cache.arrivals.push_back(key)
        if cache.arrivals.size() > cache_capacity:
            evicted = cache.plans[cache.arrivals.front()]
            cache.plans.erase(cache.arrivals.front())
            cache.arrivals.pop_front()
    cache.lock.unlock()


cdef void delete_plan(NativePlan* plan) noexcept nogil:
    if plan.callback:
        with gil:
            Py_XDECREF(plan.callback)
    del plan


cdef PlanRef to_native(plan, size_t buffer_count) except *:
    cdef NativePlan* native = new NativePlan()
    cdef PlanRef owner = share(native, delete_plan)
    cdef NativeLaunch* launch
    cdef size_t function, buffer
    native.output_shapes, launches, native.scratch_bytes, callback = plan
    if callback is not None:
        Py_INCREF(callback)
        native.callback = <PyObject*>callback
    for entry in launches:
        native.launches.resize(native.launches.size() + 1)
        launch = &native.launches.back()
        (function, addresses, words, (launch.grid[0], launch.grid[1]),
         (launch.block[0], launch.block[1]), launch.shared_bytes, launch.cluster,
         launch.overlaps) = entry
        launch.function = <void*>function
        launch.words.reserve(1 + len(addresses) + len(words))
        launch.words.push_back(0)
        for buffer, offset in addresses:
            if buffer >= buffer_count:
                raise IndexError(f"the plan uses buffer {buffer} of {buffer_count}")
            launch.buffers.push_back(buffer)
            launch.words.push_back(offset)
        for word in words:
            launch.words.push_back(word)
    return owner


cdef void launch_on_gpu(NativeLaunch* launch, void* block, void* stream) noexcept nogil:
    cdef LaunchAttribute attributes[2]
    cdef LaunchConfig config
    memset(attributes, 0, sizeof(attributes))
    config.grid[:] = [launch.grid[0], launch.grid[1], 1]
    config.block[:] = [launch.block[0], launch.block[1], 1]
    config.shared_bytes = launch.shared_bytes
    config.stream = stream
    config.attributes = attributes
    config.attribute_count = 0
    if launch.cluster > 1:
        attributes[0].id = CLUSTER_DIMENSION
        attributes[0].value[0] = attributes[0].value[2] = 1
        attributes[0].value[1] = launch.cluster
        config.attribute_count += 1
    if launch.overlaps:
        attributes[config.attribute_count].id = PROGRAMMATIC_STREAM_SERIALIZATION
        attributes[config.attribute_count].value[0] = 1
        config.attribute_count += 1
    cuLaunchKernelEx(&config, launch.function, &block, NULL)


cdef Status run_launches(
    NativePlan* plan, void** buffers, bint on_gpu, void* stream, Handle context
) noexcept nogil:
    """Without a `context` there is no thread pool, and CPU tasks run in turn."""
    cdef vector[int64_t] block
    cdef NativeLaunch* launch
    cdef size_t index, slot, task
    for index in range(plan.launches.size()):
        launch = &plan.launches[index]
        block = launch.words
        for slot in range(launch.buffers.size()):
            block[1 + slot] += <int64_t>buffers[launch.buffers[slot]]
        if on_gpu:
            launch_on_gpu(launch, block.data(), stream)
        elif context and launch.grid[0] > 1:
            KernelContext_ParallelFor(
                context, <Task>launch.function, launch.grid[0], 0, block.data()
            )
        else:
            for task in range(launch.grid[0]):
                (<Task>launch.function)(block.data(), task)
        if block[0]:
            throw_error("a gather index is out of range")
    return NULL


cdef extern from "<functional>" nogil:
    void call_raising "std::invoke"(...) except +


def replay(plan, addresses, bint on_gpu, size_t stream=0):
    """Runs a plan's launches outside ORT, on buffers at `addresses`: inputs, outputs, scratch."""
    cdef vector[size_t] buffers = addresses
    cdef PlanRef native = to_native(plan, buffers.size())
    with nogil:
        call_raising(
            run_launches, native.get(), <void**>buffers.data(), on_gpu, <void*>stream, <Handle>NULL
        )


def statistics():
    """Counts for this process: nodes run, plans made, and plans in the cache."""
    cache.lock.lock()
    cdef size_t cached = cache.plans.size()
    cache.lock.unlock()
    return {"runs": runs.load(), "plans_made": plans_made.load(), "plans_cached": cached}
