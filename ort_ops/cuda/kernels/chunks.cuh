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
  Index first_item, end_item;
  Index head_length = 0, tail_start = 0;
  bool has_head = false, has_tail = false;

  template <class Origin>
  DEVICE Row(const Arguments& arguments, Index wanted, bool active, Index tile_start, Origin origin)
      : arguments(arguments), number(active ? wanted : arguments.rows - ROWS_PER_THREAD), active(active) {
    RowCoordinates coordinates(arguments, number);
    Operands::each([&](auto op) {
      cursors[op].seek(arguments, coordinates, origin(op), op.SOURCE == STAGED ? tile_start : 0);
    });
    Index length = active ? arguments.length : 0;
    if constexpr (PEEL) {
      head_length = minimum(-cursors[Lead()].offset & Index(arguments.peel_mask), length);
      tail_start = length - (length - head_length) % VECTOR;
      has_head = part() == 0 && Team::lane() < head_length;
      has_tail = part() == 0 && tail_start + Team::lane() < length;
    }
    Index start = part() * Index(arguments.items_per_part);
    first_item = start + Team::lane();
    end_item = (length - head_length) / ELEMENTS_PER_ITEM;
    if (SPREAD != BLOCK) end_item = minimum(end_item, start + Index(arguments.items_per_part));
  }

  DEVICE void load_per_row() {
    Reads::each([&](auto op) { cursors[op].load_per_row(arguments); });
  }

  template <class Ops, class Values>
  DEVICE void load(Index position, Values& values) const {
    ElementCoordinates at(arguments, position);
    Ops::each([&](auto op) { cursors[op].load(arguments, at, values); });
  }

  template <class Values>
  DEVICE void store(Index position, const Values& values) const {
    ElementCoordinates at(arguments, position);
    Writes::each([&](auto op) { cursors[op].store(arguments, at, values); });
  }
};

struct Chunk {
  const Row& row;
  Index first_item;
  Item<1> head, tail;
  Item<VECTOR> body[ITEMS];

  DEVICE Chunk(const Row& row) : row(row) {}

  DEVICE bool is_last() const { return HELD || first_item + ITEMS * Team::lanes() >= row.end_item; }

  // Calls `visit()` once for each chunk of the thread's share.
  template <class Visit>
  DEVICE void walk(Visit visit) {
    first_item = row.first_item;
#pragma unroll 1
    for (;; first_item += ITEMS * Team::lanes()) {
      visit();
      if (is_last()) break;
    }
  }

  // Calls `visit(item, position)` for each item that exists, in the order of their positions.
  template <class Visit>
  DEVICE void each_item(Visit visit) {
    if constexpr (PEEL) {
      if (row.has_head && first_item == row.first_item) visit(head, Index(Team::lane()));
    }
#pragma unroll
    for (int n = 0; n < ITEMS; n++) {
      Index item = first_item + n * Team::lanes();
      if (item < row.end_item) visit(body[n], row.head_length + item * ELEMENTS_PER_ITEM);
    }
    if constexpr (PEEL) {
      if (row.has_tail && is_last()) visit(tail, row.tail_start + Team::lane());
    }
  }

  // Calls `visit(item, e, r, position)` for element `e` of each item; `r` says which of the
  // thread's rows it belongs to.
  template <class Visit>
  DEVICE void each_element(Visit visit) {
    each_item([&](auto& item, Index position) {
#pragma unroll
      for (int e = 0; e < width_of(item); e++) {
        visit(item, e, e % ROWS_PER_THREAD, position + e / ROWS_PER_THREAD);
      }
    });
  }

  template <class Ops>
  DEVICE void load() {
    each_item([&](auto& item, Index position) { row.load<Ops>(position, item); });
  }

  DEVICE void load_scores() {
    load<ScoreReads>();
    each_element([](auto& item, int e, int, Index) { item.scores.set(e, score(item, e)); });
  }

  // Items that do not exist score -inf, which changes nothing. The sweeps over the scores then need
  // no branches, and the exponentials of different items overlap.
  DEVICE void clear_scores() {
    each_slot([](auto& item, int e) { item.scores.set(e, round_to<Score>(least<float>())); });
  }

  // Calls `visit(score, r)` for every score.
  template <class Visit>
  DEVICE void each_score(Visit visit) {
    each_slot([&](auto& item, int e) { visit(widen(item.scores.get(e)), e % ROWS_PER_THREAD); });
  }

  // Likewise, for a few scores among which is the highest of each row.
  template <class Visit>
  DEVICE void each_high_score(Visit visit) {
    if constexpr (sizeof(Score) > 2 || VECTOR == 1) {
      each_score(visit);
    } else {
      Pack<Score, VECTOR> high = body[0].scores;
#pragma unroll
      for (int n = 1; n < ITEMS; n++) high = high.higher(body[n].scores);
#pragma unroll
      for (int e = 0; e < VECTOR; e++) visit(widen(high.get(e)), e % ROWS_PER_THREAD);
      if constexpr (PEEL) visit(widen(head.scores.get(0)), 0), visit(widen(tail.scores.get(0)), 0);
    }
  }

  // Adds a zero that the compiler cannot see through. It would otherwise keep 16-bit scores
  // unpacked for the next sweep, in twice the registers.
  DEVICE void keep_scores_packed() {
    if constexpr (sizeof(Score) == 2 && VECTOR > 1) {
#pragma unroll
      for (int w = 0; w < ITEMS * VECTOR / 2; w++) {
        body[w / (VECTOR / 2)].scores.words[w % (VECTOR / 2)] += uint32(row.arguments.zero);
      }
    }
  }

 private:
  template <class Visit>
  DEVICE void each_slot(Visit visit) {
    if constexpr (PEEL) visit(head, 0), visit(tail, 0);
#pragma unroll
    for (int n = 0; n < ITEMS * VECTOR; n++) visit(body[n / VECTOR], n % VECTOR);
  }
};
