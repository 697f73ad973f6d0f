// Merging between the lanes of one warp. Every lane of the warp must take part.

constexpr int WARP = 32;

DEVICE uint32 thread_in_block() { return threadIdx.y * blockDim.x + threadIdx.x; }
DEVICE uint32 threads_in_block() { return blockDim.x * blockDim.y; }

// Neighbouring lanes that share a row. Each of them gets every result, with the same bits.
struct Lanes {
  uint32 count;  // A power of two; more than a warp counts as a warp.
  uint32 mine;   // This thread's place among them.
  // The warp's other lanes, if there are any, hold copies of the same values.
  bool speak_for_warp;

  // Calls `absorb(theirs)` with the values of ever more distant lanes.
  template <class Value, class Absorb>
  DEVICE void fold(Value& value, Absorb absorb) const {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
      if (distance >= count) break;
      absorb(exchange(value, distance));
    }
  }

  // The way that serves any monoid.
  template <class State>
  DEVICE void merge(State& state) const { fold(state, [&](const State& theirs) { state.merge(theirs); }); }

  template <class T>
  DEVICE T total(T sum) const {
    fold(sum, [&](T theirs) { sum += theirs; });
    return sum;
  }

  // Of floats that are not NaN.
  template <class T>
  DEVICE T highest(T value) const {
#ifdef HAS_WARP_MAX
    if constexpr (sizeof(T) == 4) {
      if (speak_for_warp) return from_rank<T>(warp_max(rank_of(value)));
    }
#endif
    fold(value, [&](T theirs) { value = fmax(value, theirs); });
    return value;
  }

  // True in the first of the lanes that claim it.
  DEVICE bool first_to(bool claim) const {
    uint32 place = thread_in_block() % WARP, earlier = (1u << mine) - 1;
    uint32 claims = warp_votes(claim);
    return claim && !(claims >> (place - mine) & earlier);
  }

 private:
  template <class Value>
  static DEVICE Value exchange(const Value& value, int distance) {
    uint32 words[(sizeof(Value) + 3) / 4] = {};
    memcpy(words, &value, sizeof(Value));
#pragma unroll
    for (uint32& word : words) word = shuffle_xor(word, distance);
    Value other;
    memcpy(&other, words, sizeof(Value));
    return other;
  }
};
