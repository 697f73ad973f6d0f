// What happens to a row: a softmax's statistics, then stores, a gather, or reductions.
// source.py generates the hooks that these call: score, accumulate, pick and finish.

using Statistics = Normalizer<Wide<Score>, LOGARITHMIC>;
using Softmaxes = Slots<Statistics::Function>;

DEVICE void fold_scores(Chunk& chunk, States<Statistics>& states) {
  Slots<Statistics> totals;
  chunk.walk([&] {
    Slots<Statistics> found;
    Slots<Statistics::Tally> tallies;
    chunk.clear_scores();
    chunk.load_scores();
    chunk.each_high_score([&](auto score, int slot) { found.of_row[slot].raise(score); });
    chunk.each_score([&](auto score, int slot) { found.of_row[slot].add(score, tallies.of_row[slot]); });
    chunk.keep_scores_packed();
#pragma unroll
    for (int slot = 0; slot < SLOTS; slot++) {
      found.of_row[slot].close(tallies.of_row[slot]);
      if (HELD) totals.of_row[slot] = found.of_row[slot];
      else totals.of_row[slot].merge(found.of_row[slot]);
    }
  });
  collect(totals, states);
}

// Brings in what the steps after the softmax read. HELD scores are still in their registers.
DEVICE void load_elements(Chunk& chunk) {
  if constexpr (HAS_SOFTMAX && !HELD) chunk.load_scores();
  chunk.load<ElementReads>();
}

template <int Width>
DEVICE Element element_of(const Item<Width>& item, int e, const Softmaxes& softmaxes) {
  if constexpr (HAS_SOFTMAX) {
    Score score = item.scores.get(e);
    return {score, round_to<Score>(softmaxes.of_row[slot_of(Width, e)](widen(score)))};
  } else {
    return {};
  }
}

#if defined(WRITES_ELEMENTS)

DEVICE void write_outputs(Chunk& chunk, const Softmaxes& softmaxes) {
  chunk.walk_backwards([&] {
    load_elements(chunk);
    chunk.each_item([&](auto& item, Position at) {
#pragma unroll
      for (int e = 0; e < width_of(item); e++) finish(item, e, element_of(item, e, softmaxes));
      chunk.row.store(at, item);
    });
  });
}

#elif defined(WRITES_PICKS)

// A pick is two loads, one after the other. A thread takes this many at once, so that they overlap.
constexpr int PICKS_AT_ONCE = 4;

struct Pick {
  Item<1> result, source;
  bool is_found;
};

DEVICE void write_outputs(Chunk& chunk, const Softmaxes& softmaxes) {
  const Row& row = chunk.row;
  if (!row.active) return;
  int64 length = row.arguments.length;
  // Every block along the grid's second dimension has the row's statistics, so they share the picks.
  Index step = gridDim.y * Team::lanes(), end = row.arguments.picks;
#pragma unroll 1
  for (Index first = blockIdx.y * Team::lanes() + Team::lane(); first < end; first += PICKS_AT_ONCE * step) {
    Pick picks[PICKS_AT_ONCE];
    auto each_pick = [&](auto visit) {
#pragma unroll
      for (int n = 0; n < PICKS_AT_ONCE; n++) {
        if (first + n * step < end) visit(picks[n], Position{first + n * step});
      }
    };
    each_pick([&](Pick& one, Position at) { row.load<ResultReads>(at, one.result); });
    each_pick([&](Pick& one, Position) {
      int64 position = pick_position(one.result, 0);
      if (position < 0) position += length;
      one.is_found = position >= 0 && position < length;
      if (!one.is_found) return;
      row.load<ScoreReads>({Index(position)}, one.source);
      row.load<ElementReads>({Index(position)}, one.source);
    });
    each_pick([&](Pick& one, Position at) {
      // An error would need a sync, so an index out of range gives NaN.
      Picked picked = not_a_number<Picked>();
      if (one.is_found) {
        one.source.scores.set(0, score(one.source, 0));
        picked = pick(one.source, 0, element_of(one.source, 0, softmaxes));
      }
      finish(one.result, 0, picked);
      row.store(at, one.result);
    });
  }
}

#else  // One result for each row.

DEVICE void fold_elements(Chunk& chunk, const Softmaxes& softmaxes, States<Reductions>& states) {
  Slots<Reductions> totals;
  chunk.walk([&] {
    // Sums are taken chunk by chunk, which keeps every chain of roundings short.
    Slots<Reductions> subtotals;
    auto& into = Reductions::ROUNDS ? subtotals : totals;
    load_elements(chunk);
    chunk.each_element([&](auto& item, int e, int slot, Index position) {
      accumulate(item, e, element_of(item, e, softmaxes), position, into.of_row[slot]);
    });
    if constexpr (Reductions::ROUNDS) totals.merge(subtotals.of_row);
  });
  collect(totals, states);
  if constexpr (MAPPING == SLABS) {
    states.of_row[0].each_index([&](Index& index) { index = inner_size(chunk.row.arguments).divide(index); });
  }
}

DEVICE void write_outputs(Chunk& chunk, const Softmaxes& softmaxes) {
  const Row& row = chunk.row;
  States<Reductions> totals;
  if constexpr (!Reductions::EMPTY) {
    auto fold = [&] { fold_elements(chunk, softmaxes, totals); };
    if (!fold_rows<HAS_SOFTMAX>(row.arguments, row.number, row.active, totals, fold)) return;
  }
  if (!row.active || Team::lane() != 0 || part(row.arguments) != 0) return;
  Item<ROWS_PER_THREAD> item;
  row.load<ResultReads>({0}, item);
#pragma unroll
  for (int r = 0; r < ROWS_PER_THREAD; r++) finish(item, r, totals.of_row[r]);
  row.store({0}, item);
}

#endif

DEVICE void solve_row(Row row) {
  row.load_per_row();
  Chunk chunk(row);
  Softmaxes softmaxes;
  if constexpr (HAS_SOFTMAX) {
    States<Statistics> totals;
    auto fold = [&] { fold_scores(chunk, totals); };
    if (!fold_rows<0>(row.arguments, row.number, row.active, totals, fold)) return;
    States<Statistics::Function> functions;
#pragma unroll
    for (int r = 0; r < ROWS_PER_THREAD; r++) functions.of_row[r] = totals.of_row[r].result();
    distribute(row.arguments, functions, softmaxes);
  }
  write_outputs(chunk, softmaxes);
}
