// Teams: the threads that share a row, and how they merge what each has found. Any monoid will do.
//
// A row is cut into `parts`, one for each block along the grid's second dimension, and a part is
// dealt out to the `lanes` of one block.

constexpr int WARP = 32;

template <class State>
struct States {
  State of_row[ROWS_PER_THREAD];
};

template <class State>
DEVICE State shuffle_state(const State& state, int distance) {
  uint32 words[(sizeof(State) + 3) / 4] = {};
  memcpy(words, &state, sizeof(State));
#pragma unroll
  for (uint32& word : words) word = shuffle_xor(word, distance);
  State other;
  memcpy(&other, words, sizeof(State));
  return other;
}

template <class State>
DEVICE void merge_in_warp(State& state, int lanes) {
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    if (distance >= lanes) break;
    state.merge(shuffle_state(state, distance));
  }
}

// Neighbouring threads share a row. `lanes` is a power of two, or whole warps.
struct AlongRows {
  static DEVICE uint32 lane() { return threadIdx.x; }
  static DEVICE uint32 lanes() { return blockDim.x; }
  static DEVICE uint32 row_in_block() { return threadIdx.y; }
  static DEVICE uint32 rows_in_block() { return blockDim.y; }
  static DEVICE uint32 workspace_bytes() { return WARP * STATE_BYTES; }

  // Leaves the whole team's result in every lane.
  template <class State>
  static DEVICE void merge(States<State>& states) {
    State& state = states.of_row[0];
    merge_in_warp(state, lanes());
    if (lanes() <= WARP) return;
    uint32 warps = lanes() / WARP;
    State* slots = reinterpret_cast<State*>(shared_memory()) + row_in_block() * warps;
    if (lane() % WARP == 0) slots[lane() / WARP] = state;
    block_barrier();
    merge_few(state, slots, warps);
    block_barrier();
  }

  // Merges up to a warp's worth of states; each warp does so for itself, and needs no barrier.
  template <class State>
  static DEVICE void merge_few(State& state, const State* slots, uint32 count) {
    uint32 width = round_up_to_power_of_two(count), mine = lane() & (width - 1);
    state = State();
    if (mine < count) state = slots[mine];
    merge_in_warp(state, width);
  }
};

// Neighbouring threads own neighbouring rows, so that they read side by side. Any `lanes` will do.
struct AcrossRows {
  static DEVICE uint32 lane() { return threadIdx.y; }
  static DEVICE uint32 lanes() { return blockDim.y; }
  static DEVICE uint32 row_in_block() { return threadIdx.x * ROWS_PER_THREAD; }
  static DEVICE uint32 rows_in_block() { return blockDim.x * ROWS_PER_THREAD; }
  static DEVICE uint32 workspace_bytes() { return lanes() * rows_in_block() * STATE_BYTES; }

  // A tree: in each round the upper half of the lanes hands over to the lower half.
  template <class State>
  static DEVICE void merge(States<State>& states) {
    if (lanes() == 1) return;
    auto each_slot = [&](uint32 owner, auto visit) {
      State* slots = reinterpret_cast<State*>(shared_memory()) + owner * rows_in_block() + threadIdx.x;
#pragma unroll
      for (int r = 0; r < ROWS_PER_THREAD; r++) visit(states.of_row[r], slots[r * blockDim.x]);
    };
    auto hand_over = [](State& mine, State& slot) { slot = mine; };
    for (uint32 half = round_up_to_power_of_two(lanes()) / 2; half > 0; half /= 2) {
      if (lane() >= half && lane() < 2 * half) each_slot(lane(), hand_over);
      block_barrier();
      if (lane() < half && lane() + half < lanes()) {
        each_slot(lane() + half, [](State& mine, State& slot) { mine.merge(slot); });
      }
    }
    if (lane() == 0) each_slot(0, hand_over);
    block_barrier();
    each_slot(0, [](State& mine, State& slot) { mine = slot; });
    block_barrier();
  }
};

using Team = Choose<MAPPING == COLUMNS, AcrossRows, AlongRows>;

DEVICE uint32 part() { return SPREAD == BLOCK ? 0 : blockIdx.y; }

// Merges the states that the parts left at `first[part * stride]`, always in the same order.
template <class State>
DEVICE void merge_parts(States<State>& states, const State* first, Index stride, uint32 parts) {
  states = {};
#pragma unroll 4
  for (uint32 p = Team::lane(); p < parts; p += Team::lanes()) {
#pragma unroll
    for (int r = 0; r < ROWS_PER_THREAD; r++) states.of_row[r].merge(first[p * stride + r]);
  }
  Team::merge(states);
}

// Each block posts its result to a mailbox in every block of its cluster.
template <int Round, class AnyTeam = Team, class State>
DEVICE void merge_in_cluster(States<State>& states) {
  uint32 parts = gridDim.y, rows = Team::rows_in_block();
  // One mailbox for each round, since a fast block may post again while a slow one still reads.
  char* mailbox = shared_memory() + Team::workspace_bytes() + Round * parts * rows * STATE_BYTES;
  State* first = reinterpret_cast<State*>(mailbox) + Team::row_in_block();
  // A block's shared memory exists only once that block has started.
  if (Round == 0) cluster_await_start();
  for (uint32 peer = Team::lane(); peer < parts; peer += Team::lanes()) {
    State* slots = in_cluster_block(first + part() * rows, peer);
#pragma unroll
    for (int r = 0; r < ROWS_PER_THREAD; r++) slots[r] = states.of_row[r];
  }
  cluster_barrier();
  if constexpr (MAPPING == COLUMNS) merge_parts(states, first, rows, parts);
  else AnyTeam::merge_few(states.of_row[0], first, parts);
}

// Folds whole rows: `fold` gives one thread's share. `Round` counts a kernel's folds from 0.
//
// Spread over the GRID, a kernel is launched once more for each round. The launch whose phase is
// `Round` only leaves partial results and returns false; later ones merge them instead of folding.
template <int Round, class State, class Fold>
DEVICE bool fold_rows(const Arguments& arguments, Index row, bool active, States<State>& states, Fold fold) {
  static_assert(sizeof(State) <= STATE_BYTES && STATE_BYTES % alignof(State) == 0);
  if constexpr (SPREAD == GRID) {
    Index rows = arguments.rows, parts = arguments.parts;
    State* first = reinterpret_cast<State*>(arguments.partials + Round * arguments.rows * parts * STATE_BYTES);
    first += MAPPING == COLUMNS ? row : row * parts;
    Index stride = MAPPING == COLUMNS ? rows : 1;
    if (arguments.phase > Round) {
      merge_parts(states, first, stride, parts);
      return true;
    }
    fold();
    Team::merge(states);
    if (active && Team::lane() == 0) {
#pragma unroll
      for (int r = 0; r < ROWS_PER_THREAD; r++) first[part() * stride + r] = states.of_row[r];
    }
    return false;
  } else {
    fold();
    Team::merge(states);
    if constexpr (SPREAD == CLUSTER) merge_in_cluster<Round>(states);
    return true;
  }
}
