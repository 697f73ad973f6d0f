// Element types, and the functions that the formulas of ops/elementwise.py call.

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;
struct float16 { uint16 bits; };
struct bfloat16 { uint16 bits; };

template <bool Condition, class IfTrue, class IfFalse> struct Choice { using Type = IfTrue; };
template <class IfTrue, class IfFalse> struct Choice<false, IfTrue, IfFalse> { using Type = IfFalse; };
template <bool Condition, class IfTrue, class IfFalse>
using Choose = typename Choice<Condition, IfTrue, IfFalse>::Type;

template <class A, class B> constexpr bool SAME_TYPE = false;
template <class A> constexpr bool SAME_TYPE<A, A> = true;
template <class T> constexpr bool IS_REAL = SAME_TYPE<T, float> || SAME_TYPE<T, double>;

// The type that arithmetic on T is done in.
template <class T>
using Wide = Choose<SAME_TYPE<T, float16> || SAME_TYPE<T, bfloat16>, float, T>;

template <int Bytes>
using Bits = Choose<Bytes == 1, uint8, Choose<Bytes == 2, uint16, Choose<Bytes == 4, uint32, uint64>>>;

template <class To, class From>
DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T>
DEVICE T from_bits(uint64 bits) { return bit_cast<T>(Bits<sizeof(T)>(bits)); }

#ifndef HAS_16_BIT_ARITHMETIC
DEVICE uint16 to_bfloat16_bits(float x) {
  uint32 bits = bit_cast<uint32>(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // To nearest, ties to even.
}
#endif

template <class T> DEVICE T widen(T x) { return x; }
DEVICE float widen(float16 x) { return from_float16_bits(x.bits); }
DEVICE float widen(bfloat16 x) { return bit_cast<float>(uint32(x.bits) << 16); }

template <class To, class From>
DEVICE To round_to(From x) {
  if constexpr (SAME_TYPE<To, float16>) return {to_float16_bits(float(x))};
  else if constexpr (SAME_TYPE<To, bfloat16>) return {to_bfloat16_bits(float(x))};
  else return To(x);
}

// What a maximum starts from: -infinity, or the least integer.
template <class T>
DEVICE T least() {
  if constexpr (IS_REAL<T>) return from_bits<float>(0xff800000);
  else if constexpr (T(-1) < T(0)) return from_bits<T>(1ull << (8 * sizeof(T) - 1));
  else return 0;
}

template <class T> DEVICE T lowest_finite() { return from_bits<T>(bit_cast<Bits<sizeof(T)>>(least<T>()) - 1); }
template <class T> DEVICE T not_a_number() { return round_to<T>(from_bits<float>(0x7fc00000)); }

template <class T> DEVICE T select(bool condition, T a, T b) { return condition ? a : b; }
template <class T> DEVICE T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> DEVICE T minimum(T a, T b) { return a < b || a != a ? a : b; }

template <class T>
DEVICE T absolute(T x) {
  if constexpr (IS_REAL<T>) return fabs(x);
  else return x < 0 ? -x : x;
}

// Words that compare as the 32-bit values do, but for -0.0 below 0.0 and NaN at either end.
template <class T>
DEVICE uint32 rank_of(T x) {
  uint32 bits = bit_cast<uint32>(x);
  if constexpr (IS_REAL<T>) return bits ^ (int32(bits) >> 31 | 1u << 31);
  else return bits ^ uint32(least<T>());
}

template <class T>
DEVICE T from_rank(uint32 rank) {
  if constexpr (IS_REAL<T>) return bit_cast<T>(rank ^ (int32(~rank) >> 31 | 1u << 31));
  else return T(rank ^ uint32(least<T>()));
}

DEVICE float reciprocal(float x) { return approximate_reciprocal(x); }
DEVICE double reciprocal(double x) { return 1 / x; }

// exp(x) for x <= 0, where a result below the least normal number may be 0.
DEVICE float decay(float x) { return approximate_exp2(x * 1.44269504f); }

// log2(e), ln(2) in two parts, and 1/12! to 1/3!. In memory, they cost no instructions to set up.
CONSTANT double EXP_TABLE[] = {
    1.4426950408889634, -0.6931471805599453, -2.3190468138462996e-17,
    1. / 479001600, 1. / 39916800, 1. / 3628800, 1. / 362880, 1. / 40320,
    1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6,
};

// Unlike exp it has no branches, so that a thread's exponentials overlap.
DEVICE double decay(double x) {
  constexpr double ROUNDER = 0x1.8p52;  // Adding it leaves the nearest integer in the low bits.
  double shifted = fma(x, EXP_TABLE[0], ROUNDER), power = shifted - ROUNDER;
  double rest = fma(power, EXP_TABLE[2], fma(power, EXP_TABLE[1], x)), series = EXP_TABLE[3];
#pragma unroll
  for (int n = 4; n < 13; n++) series = fma(series, rest, EXP_TABLE[n]);
  series = fma(fma(fma(series, rest, 0.5), rest, 1.), rest, 1.);
  double scale = from_bits<double>(uint64(uint32(bit_cast<uint64>(shifted)) + 1023) << 52);
  return x < -708 ? 0 : series * scale;
}

DEVICE uint32 round_up_to_power_of_two(uint32 n) { return 1u << (32 - leading_zeros(n - 1)); }
