// Finding, loading and storing a problem's operands.

constexpr int VECTOR_BYTES = 16;
// Neighbouring threads own neighbouring rows.
constexpr bool ACROSS_ROWS = MAPPING == COLUMNS || MAPPING == SLABS;
// Only in COLUMNS does each element of a vector stay with one row to the end.
constexpr int ROWS_PER_THREAD = MAPPING == COLUMNS ? VECTOR : 1;
constexpr int ELEMENTS_PER_ITEM = VECTOR / ROWS_PER_THREAD;

// A size to divide by. launches.py works out the multiplier and shift that stand for division.
struct Divisor {
  int64 size, multiplier, shift;

  DEVICE Index divide(Index n) const {
    if constexpr (sizeof(Index) == 8) return n / size;
    else return (multiply_high(n, multiplier) + n) >> uint32(shift);
  }
};

// Mirrors the words that launches.py writes.
struct Arguments {
  int64 zero;  // The bridge's fault flag, which GPU kernels never set.
  char* pointers[OPERAND_COUNT];
  char* partials;
  int64 phase;
  int64 rows, length, picks;
  int64 parts, items_per_part;
  int64 peel_mask;
  int64 tile_rows;
  int64 workspace_bytes;  // The shared memory in which a block merges; mailboxes or tiles follow.
  Divisor walkers;
  Divisor sizes[KEPT_RANK + REDUCED_RANK];
  int64 strides[OPERAND_COUNT][KEPT_RANK + REDUCED_RANK];
  int64 tile_offsets[OPERAND_COUNT];
};

// Splits a row's or an element's number into its coordinates along dimensions [First, First + Rank).
template <int First, int Rank>
struct Coordinates {
  Index along[Rank];

  DEVICE Coordinates(const Arguments& arguments, Index number) {
#pragma unroll
    for (int d = Rank - 1; d > 0; d--) {
      const Divisor& size = arguments.sizes[First + d];
      Index rest = size.divide(number);
      along[d] = number - rest * Index(size.size);
      number = rest;
    }
    along[0] = number;
  }

  template <bool EndsWithUnitStride = false>
  DEVICE Index offset(const int64* strides) const {
    Index sum = 0;
#pragma unroll
    for (int d = 0; d < Rank; d++) {
      sum += along[d] * (EndsWithUnitStride && d == Rank - 1 ? 1 : Index(strides[First + d]));
    }
    return sum;
  }
};

using RowCoordinates = Coordinates<0, KEPT_RANK>;
using ElementCoordinates = Coordinates<KEPT_RANK, REDUCED_RANK>;

// A place along a row. If it is that of a chunk's `item`, cursors know a shorter way to it.
struct Position {
  Index value;
  int item = -1;
};

// Width elements, packed into registers as they lie in memory.
template <class T, int Width>
struct Pack {
  static constexpr int BYTES = Width * sizeof(T);
  static constexpr int UNIT_BYTES = BYTES < VECTOR_BYTES ? BYTES : VECTOR_BYTES;
  using Unit = Choose<UNIT_BYTES == 16, uint4, Bits<UNIT_BYTES>>;
  uint32 words[(BYTES + 3) / 4];

  DEVICE T get(int e) const {
    if constexpr (sizeof(T) == 8) return from_bits<T>(words[2 * e] | uint64(words[2 * e + 1]) << 32);
    else return from_bits<T>(words[e * sizeof(T) / 4] >> 8 * (e * sizeof(T) % 4));
  }

  // Elements must be set in order.
  DEVICE void set(int e, T value) {
    auto bits = bit_cast<Bits<sizeof(T)>>(value);
    int word = e * sizeof(T) / 4, shift = 8 * (e * sizeof(T) % 4);
    words[word] = shift ? words[word] | uint32(bits) << shift : uint32(bits);
    if constexpr (sizeof(T) == 8) words[word + 1] = bits >> 32;
  }

  template <bool Shared = false>
  DEVICE void load(const T* address) {
#pragma unroll
    for (int at = 0; at < BYTES; at += UNIT_BYTES) {
      const char* from = reinterpret_cast<const char*>(address) + at;
      if constexpr (Shared) {
        Unit unit;
        load_shared(from, unit);
        if constexpr (BYTES < 4) words[0] = unit;
        else memcpy(words + at / 4, &unit, UNIT_BYTES);
      } else {
        load_global<UNIT_BYTES>(from, words + at / 4);
      }
    }
  }

  template <bool Shared = false>
  DEVICE void store(T* address) const {
#pragma unroll
    for (int at = 0; at < BYTES; at += UNIT_BYTES) {
      char* to = reinterpret_cast<char*>(address) + at;
      if constexpr (Shared) store_shared(to, get(0));
      else store_global<UNIT_BYTES, HAS_SOFTMAX && !HELD>(to, words + at / 4);
    }
    static_assert(!Shared || Width == 1);
  }

  // The elementwise fmax of two packs of floats.
  DEVICE Pack higher(const Pack& other) const {
    Pack result;
#ifdef HAS_16_BIT_ARITHMETIC
    if constexpr (sizeof(T) == 2 && Width > 1) {
#pragma unroll
      for (int w = 0; w < Width / 2; w++) {
        result.words[w] = max_of_pairs<SAME_TYPE<T, bfloat16>>(words[w], other.words[w]);
      }
      return result;
    }
#endif
#pragma unroll
    for (int e = 0; e < Width; e++) result.set(e, round_to<T>(fmax(widen(get(e)), widen(other.get(e)))));
    return result;
  }
};

// How the elements of one vector lie in an operand.
enum Access {
  PACKED,    // Side by side, and aligned.
  REPEATED,  // They are one element, broadcast.
  STRIDED,   // Anywhere else.
};

enum Source {
  GLOBAL,
  PER_ROW,  // The same all along a row, so read once.
  STAGED,   // Copied to or from shared memory by the TILES mapping.
  FLAT,     // Read or written by the SLABS mapping, which counts positions through a whole slab.
};

template <int Number, class Element, Access How, Source Where>
struct Operand {
  using T = Element;
  static constexpr int NUMBER = Number;
  static constexpr Access ACCESS = How;
  static constexpr Source SOURCE = Where;
};

template <class Op, int Width>
struct Slot : Pack<typename Op::T, Width> {};

template <class Op, int Width>
DEVICE typename Op::T get(const Slot<Op, Width>& values, int e) { return values.get(e); }

template <class Op, int Width>
DEVICE void set(Slot<Op, Width>& values, int e, typename Op::T value) { values.set(e, value); }

template <class Op, int Width>
DEVICE uint32 first_word(const Slot<Op, Width>& values) { return values.words[0]; }

// One operand, at one thread's row.
template <class Op>
struct Cursor {
  using T = typename Op::T;
  static constexpr bool PACKED_ALONG_ROW = !ACROSS_ROWS && Op::ACCESS == PACKED;
  T *start, *chunk_start;
  Index offset, item_step;
  Pack<T, ROWS_PER_THREAD> per_row;

  // `origin` is where the operand's element number `skipped` lies.
  DEVICE void seek(const Arguments& arguments, const RowCoordinates& row, char* origin, Index skipped) {
    offset = row.offset(arguments.strides[Op::NUMBER]) - (Op::SOURCE == FLAT ? threadIdx.x : 0);
    start = reinterpret_cast<T*>(origin) + (offset - skipped);
    if constexpr (Op::SOURCE != STAGED) pin(start);
  }

  DEVICE void seek_chunk(const Arguments& arguments, Index first, Index step) {
    chunk_start = start + offset_of(arguments, first);
    item_step = offset_of(arguments, step);
    if constexpr (REDUCED_RANK == 1 && (Op::SOURCE == GLOBAL || Op::SOURCE == FLAT)) {
      pin(chunk_start);
      pin(item_step);
    }
  }

  DEVICE void load_per_row(const Arguments& arguments) {
    if constexpr (Op::SOURCE == PER_ROW) read(arguments, start, per_row);
  }

  template <int Width>
  DEVICE void load(const Arguments& arguments, Position at, Slot<Op, Width>& slot) const {
    if constexpr (Op::SOURCE == PER_ROW) {
#pragma unroll
      for (int e = 0; e < Width; e++) slot.set(e, per_row.get(e % ROWS_PER_THREAD));
    } else {
      read<Width>(arguments, address(arguments, at), slot);
    }
  }

  // Outputs are contiguous, so a schedule's vectors always suit them.
  template <int Width>
  DEVICE void store(const Arguments& arguments, Position at, const Slot<Op, Width>& slot) const {
    static_assert(Width == 1 || Op::ACCESS == PACKED);
    slot.template store<Op::SOURCE == STAGED>(address(arguments, at));
  }

 private:
  DEVICE Index offset_of(const Arguments& arguments, Index position) const {
    if constexpr (Op::SOURCE == FLAT) return position;
    else return ElementCoordinates(arguments, position).offset<PACKED_ALONG_ROW>(arguments.strides[Op::NUMBER]);
  }

  DEVICE T* address(const Arguments& arguments, Position at) const {
    if (REDUCED_RANK == 1 && at.item >= 0) return chunk_start + uint64(item_step) * at.item;
    return start + offset_of(arguments, at.value);
  }

  template <int Width>
  static DEVICE void read(const Arguments& arguments, const T* address, Pack<T, Width>& pack) {
    if constexpr (Width == 1 || Op::ACCESS == PACKED) {
      pack.template load<Op::SOURCE == STAGED>(address);
    } else {
      constexpr int along = MAPPING == COLUMNS ? KEPT_RANK - 1 : KEPT_RANK + REDUCED_RANK - 1;
      Index stride = arguments.strides[Op::NUMBER][along];
      Pack<T, 1> one;
#pragma unroll
      for (int e = 0; e < Width; e++) {
        if (e == 0 || Op::ACCESS == STRIDED) one.load(address + e * stride);
        pack.set(e, one.get(0));
      }
    }
  }
};

template <class... Ops>
struct List {
  template <int Width> struct Values : Slot<Ops, Width>... {};

  struct Cursors : Cursor<Ops>... {
    template <class Op> DEVICE Cursor<Op>& operator[](Op) { return *this; }
    template <class Op> DEVICE const Cursor<Op>& operator[](Op) const { return *this; }
  };

  template <class Visit>
  static DEVICE void each(Visit visit) { (visit(Ops()), ...); }
};
