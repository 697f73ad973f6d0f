// The ops, each as a monoid. A new object is the identity, `add` folds in one element, and `merge`
// folds in another object. `merge` gives the same bits in either order, so that threads which
// merge in different orders still agree. `merge_over` folds in the objects of a warp's other lanes.

// A softmax's maximum and sum of exponentials. Adding takes two sweeps over the same elements,
// `raise` and then `add`, so that no exponential has to be rescaled.
template <class T, bool Logarithmic>
struct Normalizer {
  // Finite, so that -inf - max is never NaN. A row of nothing but -inf still ends as 0 / 0.
  T max = lowest_finite<T>();
  // LogSoftmax leaves one maximum's term out, since 1 + sum would round a small sum away.
  T sum = Logarithmic ? -1 : 0;

  // The terms that equal 1 are counted apart for the same reason.
  struct Tally {
    T ones = Logarithmic ? -1 : 0, others = 0;
  };

  DEVICE void raise(T x) { max = fmax(max, x); }

  DEVICE void add(T x, Tally& tally) const {
    T below = x - max, term = decay(below);
    if (Logarithmic && below == 0) tally.ones += 1;
    else tally.others += term;
  }

  DEVICE void close(Tally tally) { sum = Logarithmic ? tally.ones + tally.others : tally.others; }

  DEVICE void merge(Normalizer other) {
    bool mine_higher = max >= other.max;
    T scale = decay(-fabs(max - other.max));
    sum = fma(mine_higher ? other.sum : sum, scale, mine_higher ? sum : other.sum);
    if (Logarithmic) sum += scale;
    max = fmax(max, other.max);
  }

  // Finding the maximum first leaves one exponential, where pairs take one at every step. That is
  // not worth a second sweep among a few lanes, unless the exponential is a float64's.
  DEVICE void merge_over(Lanes lanes) {
    if (sizeof(T) == 4 && !lanes.speak_for_warp) return lanes.merge(*this);
    T top = lanes.highest(max), scale = decay(max - top);
    if constexpr (Logarithmic) sum = lanes.first_to(max == top) ? sum : fma(sum, scale, scale);
    else sum *= scale;
    // Lanes agree to the bit only because compiler.py forbids fusing that product into this sum.
    max = top, sum = lanes.total(sum);
  }

  struct Function {
    T max, factor;
    DEVICE T operator()(T x) const { return Logarithmic ? (x - max) - factor : decay(x - max) * factor; }
  };

  DEVICE Function result() const { return {max, Logarithmic ? log1p(sum) : reciprocal(sum)}; }
};

template <class T>
struct Sum {
  static constexpr bool ROUNDS = IS_REAL<T>;
  // No count of 64-bit integers that fits in memory overflows 128 bits.
  Choose<IS_REAL<T>, T, __int128> total = 0;

  DEVICE void add(T x, Index) { total += x; }
  DEVICE void merge(Sum other) { total += other.total; }
  DEVICE void merge_over(Lanes lanes) { lanes.merge(*this); }

  DEVICE T result() const {
    if constexpr (IS_REAL<T>) {
      return total;
    } else {
      T low = least<T>(), high = ~low;
      return total < low ? low : total > high ? high : T(total);
    }
  }
};

template <class T>
struct Max {
  static constexpr bool ROUNDS = false;
  T value = least<T>();

  DEVICE void add(T x, Index) { value = maximum(value, x); }
  DEVICE void merge(Max other) { value = maximum(value, other.value); }
  DEVICE void merge_over(Lanes lanes) { lanes.merge(*this); }
  DEVICE T result() const { return value; }
};

// NaN counts as largest. A thread must add its elements in the order of their indices.
template <class Element, bool Last>
struct ArgMax {
  // Registers have 32 bits, and narrower integers would be extended again at every step.
  using T = Choose<(sizeof(Element) < 4), int32, Element>;
  static constexpr bool ROUNDS = false;
  T value = least<T>();
  // Right for a row in which nothing beats `least`; with Last, any real element replaces it.
  Index index = 0;

  static DEVICE bool beats(T a, T b) { return !(a <= b) && b == b; }

  DEVICE void add(T x, Index at) {
    if (Last ? !beats(value, x) : beats(x, value)) value = x, index = at;
  }

  DEVICE void merge(ArgMax other) {
    bool wins_tie = Last ? other.index > index : other.index < index;
    if (wins_tie ? !beats(value, other.value) : beats(other.value, value)) *this = other;
  }

  // Two maxima of plain words, where a warp finds each in one instruction.
  DEVICE void merge_over(Lanes lanes) {
#ifdef HAS_WARP_MAX
    if constexpr (sizeof(T) == 4 && sizeof(Index) == 4) {
      if (lanes.speak_for_warp) {
        // Adding zero turns -0.0 into 0.0.
        uint32 rank = value == value ? rank_of(value + T(0)) : ~0u, top = warp_max(rank);
        uint32 flip = Last ? 0 : ~0u;
        index = warp_max(rank == top ? index ^ flip : 0) ^ flip;
        value = from_rank<T>(top);
        return;
      }
    }
#endif
    lanes.merge(*this);
  }

  DEVICE int64 result() const { return index; }
};

template <int Number, class Monoid>
struct Numbered : Monoid {};

template <class Member, class Visit>
DEVICE void visit_index(Member&, Visit) {}

template <int Number, class T, bool Last, class Visit>
DEVICE void visit_index(Numbered<Number, ArgMax<T, Last>>& member, Visit visit) { visit(member.index); }

// Reductions that share one pass.
template <class... Members>
struct Together : Members... {
  static constexpr bool ROUNDS = (Members::ROUNDS || ...);
  static constexpr bool EMPTY = sizeof...(Members) == 0;

  // Calls `visit(index)` on each index that a member holds.
  template <class Visit>
  DEVICE void each_index(Visit visit) { (visit_index(static_cast<Members&>(*this), visit), ...); }

  DEVICE void merge(const Together& other) {
    (Members::merge(static_cast<const Members&>(other)), ...);
  }

  DEVICE void merge_over(Lanes lanes) { (Members::merge_over(lanes), ...); }
};

template <int Number, class Monoid>
DEVICE Monoid& member(Numbered<Number, Monoid>& together) { return together; }
