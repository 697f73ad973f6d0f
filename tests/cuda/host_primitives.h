// Stands in for kernels/primitives.cuh, so that the real kernels run on the host.
// host_runtime.cpp defines what is only declared here.

#include <stddef.h>
#include <string.h>

// Declared here because parsing <math.h> would double each kernel's compile time.
#define UNARY(name)                                          \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
namespace math {
UNARY(exp) UNARY(log) UNARY(log1p) UNARY(sqrt) UNARY(tanh) UNARY(erf) UNARY(fabs)
template <class T> T fmax(T a, T b) { return __builtin_fmax(a, b); }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
}  // namespace math
using namespace math;

#define DEVICE inline
#define KERNEL(max_threads) extern "C" void
#define CONSTANT const
#define BY_VALUE const
#define HAS_WARP_MAX

struct alignas(16) uint4 { unsigned x, y, z, w; };
struct Dimensions { unsigned x, y; };
using Bell = unsigned long long;
extern Dimensions threadIdx, blockIdx, blockDim, gridDim;

char* shared_memory();
void check_access(const void* address, size_t bytes, bool writes, bool shared);
void start_copy(void* to, const void* from);
void finish_copies();
void block_barrier();
unsigned shuffle_xor(unsigned word, int distance);
unsigned warp_votes(bool vote);
unsigned warp_max(unsigned word);
void cluster_announce_start();
void cluster_await_start();
void install_bell(Bell* bell);
void post_bytes(void* slot, Bell* bell, unsigned rank, const void* from, size_t bytes);
void expect_mail(Bell* bell, unsigned bytes);
void await_mail(Bell* bell);
float from_float16_bits(unsigned short bits);
unsigned short to_float16_bits(float x);

inline void copy_checked(void* to, const void* from, size_t bytes, bool writes, bool shared) {
  check_access(writes ? to : from, bytes, writes, shared);
  memcpy(to, from, bytes);
}

template <class Unit> void load_shared(const void* at, Unit& unit) { copy_checked(&unit, at, sizeof unit, false, true); }
template <class Unit> void store_shared(void* at, Unit unit) { copy_checked(at, &unit, sizeof unit, true, true); }
template <int Bytes> void load_global(const void* at, unsigned* words) { words[0] = 0, copy_checked(words, at, Bytes, false, false); }
template <int Bytes, bool> void store_global(void* at, const unsigned* words) { copy_checked(at, words, Bytes, true, false); }
template <int Bytes> void post(void* slot, Bell* bell, unsigned rank, const unsigned* words) { post_bytes(slot, bell, rank, words, Bytes); }

template <class T> void pin(T&) {}
inline void await_previous_kernel() {}
inline unsigned multiply_high(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline int leading_zeros(unsigned word) { return word ? __builtin_clz(word) : 32; }
inline float approximate_exp2(float x) { return x < -126 ? 0 : __builtin_exp2f(x); }
inline float approximate_reciprocal(float x) { return 1 / x; }
