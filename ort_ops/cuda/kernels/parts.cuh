// Parts: a row that several blocks share is cut into one part for each block along the grid's second
// dimension. They merge by mail within a cluster, or through scratch memory and another launch.
// (A gather may add blocks along that dimension that only share its picks.)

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
    uint32 end = minimum(parts, start + span);
#pragma unroll 4
    for (uint32 p = start + Team::lane(); p < end; p += Team::lanes()) group.merge(first + p * stride);
    return group;
  };
  states = merge_group(0);
#pragma unroll 1
  for (uint32 start = span; start < parts; start += span) states.merge(merge_group(start).of_row);
  Team::merge(states);
}

// After a block's workspace come a bell for each round, then a mailbox for each: a fast block may
// post again while a slow one still reads.
constexpr int MAX_ROUNDS = 2;

DEVICE Bell* bells(const Arguments& arguments) {
  return reinterpret_cast<Bell*>(shared_memory() + uint32(arguments.workspace_bytes));
}

DEVICE bool is_first_thread() { return thread_in_block() == 0; }

DEVICE void open_mailboxes(const Arguments& arguments) {
  if (is_first_thread()) {
    for (int round = 0; round <= HAS_SOFTMAX; round++) install_bell(bells(arguments) + round);
  }
  cluster_announce_start();
}

// Each block posts its result to those that need the total, and returns whether it is among them.
template <int Round, class State>
DEVICE bool merge_in_cluster(const Arguments& arguments, States<State>& states) {
  constexpr int UNIT = sizeof(State) % 8 ? 4 : 8;
  // Reductions are stored by the first block alone.
  uint32 parts = gridDim.y, readers = HAS_SOFTMAX && Round == 0 ? parts : 1;
  uint32 count = parts * Team::rows_in_block();
  Bell* bell = bells(arguments) + Round;
  char* mailboxes = reinterpret_cast<char*>(bells(arguments) + MAX_ROUNDS);
  State* slots = reinterpret_cast<State*>(mailboxes + Round * count * STATE_BYTES);
  // A block's shared memory and its bells exist only once that block has started.
  if (Round == 0) cluster_await_start();
  for (uint32 reader = Team::lane(); reader < readers; reader += Team::lanes()) {
#pragma unroll
    for (int r = 0; r < ROWS_PER_THREAD; r++) {
      uint32 words[sizeof(State) / 4];
      memcpy(words, &states.of_row[r], sizeof(State));
      char* slot = reinterpret_cast<char*>(slots + Team::slot(part(arguments), r));
#pragma unroll
      for (int at = 0; at < sizeof(State); at += UNIT) post<UNIT>(slot + at, bell, reader, words + at / 4);
    }
  }
  if (part(arguments) >= readers) return false;
  if (is_first_thread()) expect_mail(bell, count * sizeof(State));
  await_mail(bell);
  Team::merge_slots(states, slots, parts);
  return true;
}

// Folds whole rows, and says whether this block has the totals. `fold` gives one thread's share.
// `Round` counts a kernel's folds from 0.
//
// Spread over the GRID, a kernel is launched once more for each round. The launch whose phase is
// `Round` only leaves partial results; later ones merge them instead of folding.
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
    if constexpr (SPREAD == CLUSTER) return merge_in_cluster<Round>(arguments, states);
    else return true;
  }
}
