// Teams: the `lanes` of one block that share a row, and how they merge what each has found. Any
// monoid will do.

template <class State, int Count = ROWS_PER_THREAD>
struct States {
  State of_row[Count];

  DEVICE void merge(const State* others) {
#pragma unroll
    for (int r = 0; r < Count; r++) of_row[r].merge(others[r]);
  }
};

// Neighbouring threads share a row. `lanes` is a power of two, or whole warps.
struct AlongRows {
  static DEVICE uint32 lane() { return LANES == 1 ? 0 : threadIdx.x; }
  static DEVICE uint32 lanes() { return LANES ? LANES : blockDim.x; }
  static DEVICE uint32 row_in_block() { return threadIdx.y; }
  static DEVICE uint32 rows_in_block() { return blockDim.y; }

  // Where `merge_slots` expects the state number `n`. Only blocks of one row are split.
  static DEVICE uint32 slot(uint32 n, int) { return n; }

  // Leaves the whole team's result in every lane.
  template <class State>
  static DEVICE void merge(States<State>& states) {
    if (LANES == 1) return;
    State& state = states.of_row[0];
    state.merge_over(Lanes{lanes(), lane() % WARP, lanes() >= WARP});
    if (lanes() <= WARP) return;
    uint32 warps = lanes() / WARP;
    State* slots = reinterpret_cast<State*>(shared_memory()) + row_in_block() * warps;
    if (lane() % WARP == 0) slots[lane() / WARP] = state;
    block_barrier();
    merge_slots(states, slots, warps);
    block_barrier();
  }

  // Merges up to a warp's worth of states; each warp does so for itself, and needs no barrier.
  template <class State>
  static DEVICE void merge_slots(States<State>& states, const State* slots, uint32 count) {
    State& state = states.of_row[0];
    uint32 width = round_up_to_power_of_two(count), mine = lane() & (width - 1);
    state = State();
    if (mine < count) state = slots[mine];
    state.merge_over(Lanes{width, mine, true});
  }
};

// Neighbouring threads own neighbouring rows, so that they read side by side. Any `lanes` will do.
struct AcrossRows {
  static DEVICE uint32 lane() { return LANES == 1 ? 0 : threadIdx.y; }
  static DEVICE uint32 lanes() { return LANES ? LANES : blockDim.y; }
  static DEVICE uint32 row_in_block() { return threadIdx.x * ROWS_PER_THREAD; }
  static DEVICE uint32 rows_in_block() { return blockDim.x * ROWS_PER_THREAD; }

  // Where `merge_slots` expects the state number `n` of this thread's row `r`.
  static DEVICE uint32 slot(uint32 n, int r) { return n * rows_in_block() + r * blockDim.x + threadIdx.x; }

  template <class State>
  static DEVICE void merge(States<State>& states) {
    if (lanes() == 1) return;
    State* slots = reinterpret_cast<State*>(shared_memory());
#pragma unroll
    for (int r = 0; r < ROWS_PER_THREAD; r++) slots[slot(lane(), r)] = states.of_row[r];
    block_barrier();
    merge_slots(states, slots, lanes());
    block_barrier();
  }

  // A tree in shared memory: each round folds the states down to a quarter as many, and the whole
  // block shares that work.
  template <class State>
  static DEVICE void merge_slots(States<State>& states, State* slots, uint32 count) {
    uint32 width = rows_in_block(), threads = threads_in_block();
    for (uint32 left = count; left > 1;) {
      uint32 end = left * width;
      left = (left + 3) / 4;
      uint32 step = left * width;
#pragma unroll 1
      for (uint32 at = thread_in_block(); at < step; at += threads) {
        State state = slots[at];
#pragma unroll
        for (int n = 1; n < 4; n++) {
          if (at + n * step < end) state.merge(slots[at + n * step]);
        }
        slots[at] = state;
      }
      block_barrier();
    }
#pragma unroll
    for (int r = 0; r < ROWS_PER_THREAD; r++) states.of_row[r] = slots[slot(0, r)];
  }
};

using Team = Choose<ACROSS_ROWS, AcrossRows, AlongRows>;
