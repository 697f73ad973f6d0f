// The kernel: deals rows out to teams, straight from global memory or through a tile.

// A thread that has its row to itself meets no other, so it need not keep in step when it has none.
constexpr bool ALONE = LANES == 1 && SPREAD == BLOCK;

// A stretch of an operand, and its place in shared memory. The two lie alike within 16 bytes, so
// that all but the ends are copied as vectors, whatever the rows' length and the buffer's address.
template <class Op>
struct Stage {
  using T = typename Op::T;
  T *global, *shared;

  DEVICE Stage(const Arguments& arguments, Index start) {
    global = reinterpret_cast<T*>(arguments.pointers[Op::NUMBER]) + start;
    uint32 skew = reinterpret_cast<uint64>(global) % VECTOR_BYTES;
    shared = reinterpret_cast<T*>(shared_memory() + (uint32(arguments.tile_offsets[Op::NUMBER]) + skew));
  }

  template <bool Inward>
  DEVICE void copy(uint32 count) const {
    constexpr uint32 width = VECTOR_BYTES / sizeof(T);
    uint32 thread = thread_in_block(), threads = threads_in_block();
    uint32 head = minimum(uint32(-reinterpret_cast<uint64>(global) % VECTOR_BYTES / sizeof(T)), count);
    uint32 tail = count - (count - head) % width;
#pragma unroll 4
    for (uint32 at = head + thread * width; at < tail; at += threads * width) {
      if (Inward) start_copy(shared + at, global + at);
      else move<false, width>(at);
    }
    uint32 end = thread < head ? thread : tail + (thread - head);
    if (end < count) move<Inward, 1>(end);
  }

  template <bool Inward, int Width>
  DEVICE void move(uint32 at) const {
    Pack<T, Width> pack;
    pack.template load<!Inward>((Inward ? global : shared) + at);
    pack.template store<Inward>((Inward ? shared : global) + at);
  }
};

template <class Ops, bool Inward>
DEVICE void copy_tile(const Arguments& arguments, Index start, uint32 count) {
  Ops::each([&](auto op) {
    if constexpr (decltype(op)::SOURCE == STAGED) Stage<decltype(op)>(arguments, start).template copy<Inward>(count);
  });
}

// Rows too short or too oddly sized for vectors: the block moves many of them as one stretch.
DEVICE void solve_tile(const Arguments& arguments) {
  Index first = blockIdx.x * Index(arguments.tile_rows);
  uint32 rows = minimum(Index(arguments.tile_rows), Index(arguments.rows) - first);
  Index start = first * Index(arguments.length);
  uint32 count = rows * uint32(arguments.length);
  await_previous_kernel();
  copy_tile<Reads, true>(arguments, start, count);
  finish_copies();
  block_barrier();
  auto origin = [&](auto op) {
    if constexpr (decltype(op)::SOURCE == STAGED) return reinterpret_cast<char*>(Stage<decltype(op)>(arguments, start).shared);
    else return arguments.pointers[op.NUMBER];
  };
#pragma unroll 1
  for (uint32 done = 0; done < rows; done += Team::rows_in_block()) {
    uint32 mine = done + Team::row_in_block();
    if (ALONE && mine >= rows) break;
    solve_row(Row(arguments, first + mine, ALONE || mine < rows, start, origin));
  }
#ifdef WRITES_ELEMENTS
  block_barrier();
  copy_tile<Writes, false>(arguments, start, count);
#endif
}

KERNEL(MAX_THREADS) solve(BY_VALUE Arguments arguments) {
  if constexpr (SPREAD == CLUSTER) open_mailboxes(arguments);
  if constexpr (MAPPING == TILES) {
    solve_tile(arguments);
  } else {
    Index row = in_turn(arguments, blockIdx.x, gridDim.x) * Index(Team::rows_in_block()) + Team::row_in_block();
    bool active = row < Index(arguments.rows);
    if (ALONE && !active) return;
    auto origin = [&](auto op) { return arguments.pointers[op.NUMBER]; };
    Row mine(arguments, row, ALONE || active, 0, origin);
    await_previous_kernel();
    solve_row(mine);
  }
}
