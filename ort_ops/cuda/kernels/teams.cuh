// Teams: the threads that share a row, and how they merge what each has found. Any monoid will do.
//
// A row is cut into `parts`, one for each block along the grid's second dimension, and a part is
// dealt out to the `lanes` of one block.

constexpr int WARP = 32;

template <class State, int Count = ROWS_PER_THREAD>
struct States {
  State of_row[Count];

  DEVICE void merge(const State* others) {
#pragma unroll
    for (int r = 0; r < Count; r++) of_row[r].merge(others[r]);
  }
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
  static DEVICE uint32 lane() { return LANES == 1 ? 0 : threadIdx.x; }
  static DEVICE uint32 lanes() { return LANES ? LANES : blockDim.x; }
  static DEVICE uint32 row_in_block() { return threadIdx.y; }
  static DEVICE uint32 rows_in_block() { return blockDim.y; }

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
  static DEVICE uint32 lane() { return LANES == 1 ? 0 : threadIdx.y; }
  static DEVICE uint32 lanes() { return LANES ? LANES : blockDim.y; }
  static DEVICE uint32 row_in_block() { return threadIdx.x * ROWS_PER_THREAD; }
  static DEVICE uint32 rows_in_block() { return blockDim.x * ROWS_PER_THREAD; }

  // A tree in shared memory: each round folds the lanes' states down to a quarter as many, and
  // the whole block shares that work.
  template <class State>
  static DEVICE void merge(States<State>& states) {
    if (lanes() == 1) return;
    State* slots = reinterpret_cast<State*>(shared_memory());
    uint32 width = rows_in_block(), threads = blockDim.x * blockDim.y;
#pragma unroll
    for (int r = 0; r < ROWS_PER_THREAD; r++) slots[lane() * width + r * blockDim.x + threadIdx.x] = states.of_row[r];
    block_barrier();
    for (uint32 left = lanes(); left > 1;) {
      uint32 end = left * width;
      left = (left + 3) / 4;
      uint32 step = left * width;
#pragma unroll 1
      for (uint32 at = threadIdx.y * blockDim.x + threadIdx.x; at < step; at += threads) {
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
    for (int r = 0; r < ROWS_PER_THREAD; r++) states.of_row[r] = slots[r * blockDim.x + threadIdx.x];
    block_barrier();
  }
};

using Team = Choose<ACROSS_ROWS, AcrossRows, AlongRows>;

// A launch that reads the input a second time goes through it backwards, to start with what the
// cache still holds.
DEVICE uint32 in_turn(const Arguments& arguments, uint32 block, uint32 blocks) {
  return SPREAD == GRID && HAS_SOFTMAX && arguments.phase == 1 ? blocks - 1 - block : block;
}

DEVICE uint32 part(const Arguments& arguments) {
  return SPREAD == BLOCK ? 0 : in_turn(arguments, blockIdx.y, gridDim.y);
}

// Merges the states that the parts left at `first[part * stride]`, always in the same order.
template <class State>
DEVICE void merge_parts(States<State>& states, const State* first, Index stride, uint32 parts) {
  // A lane takes them in groups, which keeps a sum's chain of roundings short however many there are.
  uint32 span = 64 * Team::lanes();
  auto merge_group = [&](uint32 start) {
    States<State> group = {};
    uint32 end = SPREAD == GRID ? minimum(parts, start + span) : parts;
#pragma unroll 4
    for (uint32 p = start + Team::lane(); p < end; p += Team::lanes()) group.merge(first + p * stride);
    return group;
  };
  states = merge_group(0);
  if constexpr (SPREAD == GRID) {
#pragma unroll 1
    for (uint32 start = span; start < parts; start += span) states.merge(merge_group(start).of_row);
  }
  Team::merge(states);
}

// Each block posts its result to a mailbox in every block of its cluster.
template <int Round, class AnyTeam = Team, class State>
DEVICE void merge_in_cluster(const Arguments& arguments, States<State>& states) {
  uint32 parts = gridDim.y, rows = Team::rows_in_block();
  // One mailbox for each round, since a fast block may post again while a slow one still reads.
  char* mailbox = shared_memory() + uint32(arguments.workspace_bytes) + Round * parts * rows * STATE_BYTES;
  State* first = reinterpret_cast<State*>(mailbox) + Team::row_in_block();
  // A block's shared memory exists only once that block has started.
  if (Round == 0) cluster_await_start();
  for (uint32 peer = Team::lane(); peer < parts; peer += Team::lanes()) {
    State* slots = in_cluster_block(first + part(arguments) * rows, peer);
#pragma unroll
    for (int r = 0; r < ROWS_PER_THREAD; r++) slots[r] = states.of_row[r];
  }
  cluster_barrier();
  if constexpr (ACROSS_ROWS) merge_parts(states, first, rows, parts);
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
    first += ACROSS_ROWS ? row : row * parts;
    Index stride = ACROSS_ROWS ? rows : 1;
    if (arguments.phase > Round) {
      merge_parts(states, first, stride, parts);
      return true;
    }
    fold();
    Team::merge(states);
    if (active && Team::lane() == 0) {
#pragma unroll
      for (int r = 0; r < ROWS_PER_THREAD; r++) first[part(arguments) * stride + r] = states.of_row[r];
    }
    return false;
  } else {
    fold();
    Team::merge(states);
    if constexpr (SPREAD == CLUSTER) merge_in_cluster<Round>(arguments, states);
    return true;
  }
}
