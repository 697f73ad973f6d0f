// Everything that only a GPU can do. The tests swap this file for one that runs on the host.

#define DEVICE __device__ __forceinline__
#define KERNEL(max_threads) extern "C" __global__ __launch_bounds__(max_threads) void
#define CONSTANT __constant__
#define BY_VALUE const __grid_constant__

// Memory

DEVICE unsigned shared_address(const void* address) { return __cvta_generic_to_shared(address); }

DEVICE char* shared_memory() {
  extern __shared__ __align__(16) char memory[];
  return memory;
}

template <class Unit> DEVICE void load_shared(const void* address, Unit& unit) { unit = *static_cast<const Unit*>(address); }
template <class Unit> DEVICE void store_shared(void* address, Unit unit) { *static_cast<Unit*>(address) = unit; }

// In PTX, because the compiler splits some plain vector accesses into words. Narrow units travel in
// the low bits of a word.
template <int Bytes>
DEVICE void load_global(const void* address, unsigned* w) {
  if constexpr (Bytes == 1) asm volatile("ld.global.u8 %0, [%1];" : "=r"(w[0]) : "l"(address));
  if constexpr (Bytes == 2) asm volatile("ld.global.u16 %0, [%1];" : "=r"(w[0]) : "l"(address));
  if constexpr (Bytes == 4) asm volatile("ld.global.u32 %0, [%1];" : "=r"(w[0]) : "l"(address));
  if constexpr (Bytes == 8) asm volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "l"(address));
  if constexpr (Bytes == 16) {
    asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "l"(address));
  }
}

#define STORE(kind)                                                                             \
  if constexpr (Bytes == 1) asm volatile(kind ".u8 [%0], %1;" ::"l"(address), "r"(w[0]));       \
  if constexpr (Bytes == 2) asm volatile(kind ".u16 [%0], %1;" ::"l"(address), "r"(w[0]));      \
  if constexpr (Bytes == 4) asm volatile(kind ".u32 [%0], %1;" ::"l"(address), "r"(w[0]));      \
  if constexpr (Bytes == 8)                                                                     \
    asm volatile(kind ".v2.u32 [%0], {%1, %2};" ::"l"(address), "r"(w[0]), "r"(w[1]));          \
  if constexpr (Bytes == 16)                                                                    \
    asm volatile(kind ".v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(w[0]), "r"(w[1]),   \
                 "r"(w[2]), "r"(w[3]));

// A `Fleeting` store is the first to leave the cache, which spares data that will be read again.
template <int Bytes, bool Fleeting>
DEVICE void store_global(void* address, const unsigned* w) {
  if constexpr (Fleeting) {
    STORE("st.global.cs")
  } else {
    STORE("st.global")
  }
}

// 16 bytes from global to shared memory. From sm_80 on, the copy holds no register while in flight.
DEVICE void start_copy(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
#else
  *static_cast<uint4*>(to) = *static_cast<const uint4*>(from);
#endif
}

DEVICE void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Keeps an address or a step in registers. Left alone, the compiler works it out for every load.
template <class T>
DEVICE void pin(T& value) {
  if constexpr (sizeof(T) == 8) asm volatile("" : "+l"(value));
  else asm volatile("" : "+r"(value));
}

// Threads

DEVICE void block_barrier() { __syncthreads(); }

DEVICE unsigned shuffle_xor(unsigned word, int distance) {
  return __shfl_xor_sync(0xffffffff, word, distance);
}

DEVICE unsigned warp_votes(bool vote) { return __ballot_sync(0xffffffff, vote); }

#if __CUDA_ARCH__ >= 800
#define HAS_WARP_MAX
DEVICE unsigned warp_max(unsigned word) { return __reduce_max_sync(0xffffffff, word); }
#endif

// Lets the next kernel in the stream be scheduled, and waits until the previous one has finished
// and its writes are visible. Nothing may touch global memory before this.
DEVICE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Clusters, from sm_90 on. Kernels for older devices never call these.
//
// Blocks post to one another's shared memory, and a Bell there counts the bytes that have arrived.
// A barrier would do too, but its fence waits for all of a thread's memory traffic.

using Bell = unsigned long long;

// By one thread, before `cluster_announce_start`.
DEVICE void install_bell(Bell* bell) {
  asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(shared_address(bell)) : "memory");
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

DEVICE void cluster_announce_start() { asm volatile("barrier.cluster.arrive.relaxed;"); }
DEVICE void cluster_await_start() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

DEVICE unsigned address_in_block(const void* local, unsigned rank) {
  unsigned remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(shared_address(local)), "r"(rank));
  return remote;
}

// `slot` and `bell` are this block's; the bytes go to their counterparts in block `rank`.
template <int Bytes>
DEVICE void post(void* slot, Bell* bell, unsigned rank, const unsigned* w) {
  unsigned to = address_in_block(slot, rank), counter = address_in_block(bell, rank);
#define POST "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes"
  if constexpr (Bytes == 4) asm volatile(POST ".b32 [%0], %2, [%1];" ::"r"(to), "r"(counter), "r"(w[0]) : "memory");
  else asm volatile(POST ".v2.b32 [%0], {%2, %3}, [%1];" ::"r"(to), "r"(counter), "r"(w[0]), "r"(w[1]) : "memory");
}

// By one thread. Some of the bytes may have arrived already.
DEVICE void expect_mail(Bell* bell, unsigned bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(bell)), "r"(bytes) : "memory");
}

DEVICE void await_mail(Bell* bell) {
  for (unsigned rang = 0; !rang;) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                 : "=r"(rang) : "r"(shared_address(bell)) : "memory");
  }
}

// Arithmetic

DEVICE unsigned multiply_high(unsigned a, unsigned b) { return __umulhi(a, b); }
DEVICE int leading_zeros(unsigned word) { return __clz(word); }

DEVICE float approximate_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float approximate_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float from_float16_bits(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

DEVICE unsigned short to_float16_bits(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

#if __CUDA_ARCH__ >= 800
#define HAS_16_BIT_ARITHMETIC

// The maxima of two pairs of 16-bit floats. As with fmax, NaN loses.
template <bool Brain>
DEVICE unsigned max_of_pairs(unsigned a, unsigned b) {
  if constexpr (Brain) asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  else asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

DEVICE unsigned short to_bfloat16_bits(float x) {
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
#endif
