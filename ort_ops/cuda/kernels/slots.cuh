// Slots: the accumulators that one thread folds its elements into.
//
// Mostly a slot is one of the thread's rows. SLABS differs: a slab is `length` by `inner`
// contiguous elements, and a block of `inner` by `lanes` threads reads it as one run of vectors.
// The block's stride is a multiple of `inner`, so element `e` of a thread's vectors always belongs
// to the same row, though not to the one that the thread owns. That takes a slot for each `e`, and
// a last one for the peeled ends, which do belong to the thread's own row.

constexpr int SLOTS = MAPPING == SLABS ? VECTOR + 1 : ROWS_PER_THREAD;

template <class State>
using Slots = States<State, SLOTS>;

DEVICE constexpr int slot_of(int width, int e) {
  return MAPPING != SLABS ? e % ROWS_PER_THREAD : width == 1 ? VECTOR : e;
}

// The threads that take turns at a run of items.
DEVICE uint32 walker() { return MAPPING == SLABS ? thread_in_block() : Team::lane(); }
DEVICE uint32 walkers() { return MAPPING == SLABS ? threads_in_block() : Team::lanes(); }

DEVICE const Divisor& inner_size(const Arguments& arguments) { return arguments.sizes[KEPT_RANK - 1]; }

// Hands each slot's state to a thread that owns the slot's row.
template <class State>
DEVICE void collect(const Slots<State>& slots, States<State>& states) {
  if constexpr (MAPPING == SLABS) {
    // A gap after each thread's states keeps the threads of a warp on different banks.
    State* shared = reinterpret_cast<State*>(shared_memory());
#pragma unroll
    for (int e = 0; e < VECTOR; e++) shared[walker() * (VECTOR + 1) + e] = slots.of_row[e];
    block_barrier();
    states.of_row[0] = slots.of_row[VECTOR];
#pragma unroll
    for (int n = 0; n < VECTOR; n++) {
      uint32 element = walker() + n * walkers();
      states.of_row[0].merge(shared[element + element / VECTOR]);
    }
    block_barrier();
  } else {
    states = slots;
  }
}

// The other way: gives each slot the value of its row.
template <class Value>
DEVICE void distribute(const Arguments& arguments, const States<Value>& values, Slots<Value>& slots) {
  if constexpr (MAPPING == SLABS) {
    // Thread n owns row n modulo `inner`, so from any row the next VECTOR follow without wrapping.
    Value* shared = reinterpret_cast<Value*>(shared_memory());
    shared[walker()] = slots.of_row[VECTOR] = values.of_row[0];
    block_barrier();
    uint32 first = walker() * VECTOR - uint32(inner_size(arguments).divide(walker() * VECTOR)) * blockDim.x;
#pragma unroll
    for (int e = 0; e < VECTOR; e++) slots.of_row[e] = shared[first + e];
    block_barrier();
  } else {
    slots = values;
  }
}
