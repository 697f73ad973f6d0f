// One thread's walk over its share of a row.
//
// An item is one vector. A chunk is ITEMS of them, loaded together so that the loads overlap. With
// PEEL, the elements before a row's first aligned vector and after its last are items of their own.

template <int Width>
struct Item : Operands::Values<Width> {
  Pack<Score, Width> scores;
};

template <int Width>
DEVICE constexpr int width_of(const Item<Width>&) { return Width; }

struct Row {
  const Arguments& arguments;
  Operands::Cursors cursors;
  Index number;
  // Threads past the last row keep in step with their block, on a row of no elements.
  bool active;
  // The thread's items are `walkers()` apart.
  Index first_item;
  uint32 item_count;
  Index head_length = 0, tail_start = 0;
  bool has_head = false, has_tail = false;

  template <class Origin>
  DEVICE Row(const Arguments& arguments, Index wanted, bool active, Index tile_start, Origin origin)
      : arguments(arguments), number(active ? wanted : Index(arguments.rows) - ROWS_PER_THREAD), active(active) {
    RowCoordinates coordinates(arguments, number);
    Operands::each([&](auto op) {
      cursors[op].seek(arguments, coordinates, origin(op), op.SOURCE == STAGED ? tile_start : 0);
    });
    Index length = active ? arguments.length : 0;
    tail_start = length;
    if constexpr (PEEL) peel(length);
    Index start = part(arguments) * Index(arguments.items_per_part);
    first_item = start + walker();
    Index end = (tail_start - head_length) / ELEMENTS_PER_ITEM;
    if (SPREAD != BLOCK) end = minimum(end, start + Index(arguments.items_per_part));
    Index rounded_up = (SPREAD == BLOCK ? end : maximum(end, start)) + walkers() - 1 - first_item;
    item_count = LANES ? rounded_up / walkers() : arguments.walkers.divide(rounded_up);
  }

  DEVICE void load_per_row() {
    Reads::each([&](auto op) { cursors[op].load_per_row(arguments); });
  }

  template <class Ops, class Values>
  DEVICE void load(Position at, Values& values) const {
    Ops::each([&](auto op) { cursors[op].load(arguments, at, values); });
  }

  template <class Values>
  DEVICE void store(Position at, const Values& values) const {
    Writes::each([&](auto op) { cursors[op].store(arguments, at, values); });
  }

 private:
  DEVICE void peel(Index length) {
    // A slab is peeled by whole positions along its axis, each `inner` elements.
    Index unit = MAPPING == SLABS ? blockDim.x : 1;
    Index offset = cursors[Lead()].offset, mask = arguments.peel_mask, head = 0;
    if constexpr (MAPPING == SLABS) {
      while ((offset + head * unit) % VECTOR) head++;
    } else {
      head = -offset & mask;
      mask = VECTOR - 1;
    }
    head = minimum(head, length);
    head_length = head * unit;
    tail_start = (length - ((length - head) & mask)) * unit;
    has_head = part(arguments) == 0 && walker() < head_length;
    has_tail = part(arguments) == 0 && tail_start + walker() < length * unit;
  }
};

struct Chunk {
  Row& row;
  // The thread's items before this chunk, and from it on.
  uint32 passed, left;
  Item<1> head, tail;
  Item<VECTOR> body[ITEMS];

  DEVICE Chunk(Row& row) : row(row) {}

  // Calls `visit()` once for each chunk of the thread's share.
  template <class Visit>
  DEVICE void walk(Visit visit) {
    uint32 next = 0;
#pragma unroll 1
    do {
      seek(next);
      visit();
      next += ITEMS;
    } while (!HELD && next < row.item_count);
  }

  // For a second pass: what was read last is likeliest to be in the cache still.
  template <class Visit>
  DEVICE void walk_backwards(Visit visit) {
    uint32 next = HELD ? 0 : (maximum(row.item_count, 1u) - 1) / ITEMS * ITEMS;
#pragma unroll 1
    do {
      seek(next);
      visit();
      next -= ITEMS;
    } while (!is_first());
  }

  // Calls `visit(item, position)` for each item that exists, in the order of their positions.
  template <class Visit>
  DEVICE void each_item(Visit visit) {
    if constexpr (PEEL) {
      if (row.has_head && is_first()) visit(head, Position{walker()});
    }
#pragma unroll
    for (int n = 0; n < ITEMS; n++) {
      if (n < left) visit(body[n], Position{position_of(passed + n), n});
    }
    if constexpr (PEEL) {
      if (row.has_tail && is_last()) visit(tail, Position{row.tail_start + walker()});
    }
  }

  // Calls `visit(item, e, slot, position)` for element `e` of each item.
  template <class Visit>
  DEVICE void each_element(Visit visit) {
    each_item([&](auto& item, Position at) {
#pragma unroll
      for (int e = 0; e < width_of(item); e++) {
        visit(item, e, slot_of(width_of(item), e), at.value + e / ROWS_PER_THREAD);
      }
    });
  }

  template <class Ops>
  DEVICE void load() {
    each_item([&](auto& item, Position at) { row.load<Ops>(at, item); });
    if constexpr (ITEMS + 2 * PEEL > 6) finish_loads_first<Ops>();
  }

  DEVICE void load_scores() {
    load<ScoreReads>();
    each_element([](auto& item, int e, int, Index) { item.scores.set(e, score(item, e)); });
  }

  // Items that do not exist score -inf, which changes nothing. The sweeps over the scores then need
  // no branches, and the exponentials of different items overlap.
  DEVICE void clear_scores() {
    each_register([](auto& item, int e) { item.scores.set(e, round_to<Score>(least<float>())); });
  }

  // Calls `visit(score, slot)` for every score.
  template <class Visit>
  DEVICE void each_score(Visit visit) {
    each_register([&](auto& item, int e) { visit(widen(item.scores.get(e)), slot_of(width_of(item), e)); });
  }

  // Likewise, for a few scores among which is the highest of each slot.
  template <class Visit>
  DEVICE void each_high_score(Visit visit) {
    if constexpr (sizeof(Score) > 2 || VECTOR == 1) {
      each_score(visit);
    } else {
      Pack<Score, VECTOR> high = body[0].scores;
#pragma unroll
      for (int n = 1; n < ITEMS; n++) high = high.higher(body[n].scores);
#pragma unroll
      for (int e = 0; e < VECTOR; e++) visit(widen(high.get(e)), slot_of(VECTOR, e));
      if constexpr (PEEL) {
        visit(widen(head.scores.get(0)), slot_of(1, 0));
        visit(widen(tail.scores.get(0)), slot_of(1, 0));
      }
    }
  }

  // Adds a zero that the compiler cannot see through. It would otherwise keep 16-bit scores
  // unpacked for the next sweep, in twice the registers.
  DEVICE void keep_scores_packed() {
    if constexpr (HELD && sizeof(Score) == 2 && VECTOR > 1 && VECTOR * ITEMS > 16) {
#pragma unroll
      for (int w = 0; w < ITEMS * VECTOR / 2; w++) {
        body[w / (VECTOR / 2)].scores.words[w % (VECTOR / 2)] += uint32(row.arguments.zero);
      }
    }
  }

 private:
  DEVICE void seek(uint32 item) {
    passed = item;
    left = row.item_count - item;
    Operands::each([&](auto op) {
      row.cursors[op].seek_chunk(row.arguments, position_of(item), walkers() * ELEMENTS_PER_ITEM);
    });
  }

  DEVICE Index position_of(uint32 item) const {
    return row.head_length + (row.first_item + Index(item) * walkers()) * ELEMENTS_PER_ITEM;
  }

  DEVICE bool is_first() const { return HELD || passed == 0; }
  DEVICE bool is_last() const { return HELD || left <= ITEMS; }

  // A thread has only seven predicate registers. To free some, the compiler would use the first
  // items before it loads the last, and so wait for memory several times over. This makes the
  // tests on `left` seem to depend on every load.
  template <class Ops>
  DEVICE void finish_loads_first() {
    uint32 loaded = 0;
    Ops::each([&](auto op) {
      if constexpr (decltype(op)::SOURCE == GLOBAL || decltype(op)::SOURCE == FLAT) {
#pragma unroll
        for (int n = 0; n < ITEMS; n++) loaded |= first_word<decltype(op)>(body[n]);
        if constexpr (PEEL) loaded |= first_word<decltype(op)>(head) | first_word<decltype(op)>(tail);
      }
    });
    left += loaded & uint32(row.arguments.zero);
  }

  template <class Visit>
  DEVICE void each_register(Visit visit) {
    if constexpr (PEEL) visit(head, 0), visit(tail, 0);
#pragma unroll
    for (int n = 0; n < ITEMS * VECTOR; n++) visit(body[n / VECTOR], n % VECTOR);
  }
};
